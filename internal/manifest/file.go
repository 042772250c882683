package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const bom = "\uFEFF"

// file is a Source as UTF-8 text, without its byte order mark.
type file struct {
	name     string
	text     string
	encoding encoding.Encoding // to write it back as it was saved
}

// encodings are those that write a byte order mark, by that mark.
var encodings = map[string]encoding.Encoding{
	bom:        unicode.UTF8BOM,
	"\xff\xfe": unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	"\xfe\xff": unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

// readFile takes the encoding from the byte order mark. Without one it is UTF-8.
func readFile(s Source) (*file, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(s.Data))
	if err != nil {
		return nil, fmt.Errorf("can't read %s: %w", s.Name, err)
	}
	f := &file{name: s.Name, text: text, encoding: encoding.Nop}
	for mark, marked := range encodings {
		if bytes.HasPrefix(s.Data, []byte(mark)) {
			f.encoding = marked
		}
	}
	if err := f.checkCharacters(); err != nil {
		return nil, err
	}
	// The decoder replaces what it can't read, and an edit would write that back.
	if !bytes.Equal(f.bytes(), s.Data) {
		return nil, fmt.Errorf("%s is cut short or damaged. Save it again as UTF-8", f.name)
	}
	return f, nil
}

// checkCharacters refuses what YAML doesn't allow. Its parser would too, but without naming the line.
func (f *file) checkCharacters() error {
	for i, r := range f.text {
		if r == utf8.RuneError && !strings.HasPrefix(f.text[i:], string(utf8.RuneError)) {
			return f.errorAt(i, "the byte 0x%02X is not UTF-8. Save the file as UTF-8", f.text[i])
		}
		if r < ' ' && r != '\t' && r != '\n' && r != '\r' {
			return f.errorAt(i, "the control character %U is not allowed in YAML or JSON. Check that this is the right file, and save it as UTF-8", r)
		}
	}
	return nil
}

// bytes returns the text in the encoding that it came in.
func (f *file) bytes() []byte {
	data, _ := f.encoding.NewEncoder().Bytes([]byte(f.text)) // each of these encodings has every character
	return data
}

// line returns the number of the line that holds the offset.
func (f *file) line(offset int) int {
	before := f.text[:offset]
	return 1 + strings.Count(before, "\n") + strings.Count(before, "\r") - strings.Count(before, "\r\n")
}

// place returns FILE:LINE for an offset.
func (f *file) place(offset int) string {
	return fmt.Sprintf("%s:%d", f.name, f.line(offset))
}

func (f *file) errorAt(offset int, format string, args ...any) error {
	return errors.New(printable(f.place(offset) + ": " + fmt.Sprintf(format, args...)))
}

var unprintable = regexp.MustCompile(`[\pC\p{Zl}\p{Zp}]`)

// printable escapes what could steer a terminal or start a line. Keys, and the parsers' messages, can have any character.
func printable(text string) string {
	return unprintable.ReplaceAllStringFunc(text, func(r string) string { return strings.Trim(strconv.Quote(r), `"`) })
}
