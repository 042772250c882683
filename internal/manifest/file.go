package manifest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const bom = "\uFEFF"

// file is a Source as UTF-8 text, with what it takes to get its bytes back.
type file struct {
	name  string
	text  string // a byte order mark is kept
	utf16 byteOrder
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

func readFile(s Source) (*file, error) {
	f := &file{name: s.Name, text: string(s.Data), utf16: utf16Order(s.Data)}
	if bytes.HasPrefix(s.Data, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(s.Data, []byte("\x00\x00\xfe\xff")) {
		return nil, fmt.Errorf("%s is UTF-32, which kOps can't read. Save it as UTF-8", f.name)
	}
	if f.utf16 != nil {
		units := make([]uint16, len(s.Data)/2)
		for i := range units {
			units[i] = f.utf16.Uint16(s.Data[2*i:])
		}
		f.text = string(utf16.Decode(units))
		if !bytes.Equal(f.bytes(), s.Data) {
			return nil, fmt.Errorf("%s starts as UTF-16 but is cut short or damaged. Save it again as UTF-8", f.name)
		}
	}
	for i, r := range f.text {
		if r == utf8.RuneError && !strings.HasPrefix(f.text[i:], string(utf8.RuneError)) {
			return nil, f.errorAt(i, "the byte 0x%02X is not UTF-8. Save the file as UTF-8", f.text[i])
		}
		if r < ' ' && r != '\t' && r != '\n' && r != '\r' {
			return nil, f.errorAt(i, "the control character %U is not allowed in YAML or JSON. Remove it, or check that this is the right file", r)
		}
	}
	return f, nil
}

// utf16Order recognises UTF-16 as YAML does: by the byte order mark, or by the
// zero half of a first ASCII character. It returns nil for anything else.
func utf16Order(data []byte) byteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

// bytes returns the text in the encoding that it came in.
func (f *file) bytes() []byte {
	if f.utf16 == nil {
		return []byte(f.text)
	}
	data := make([]byte, 0, 2*len(f.text))
	for _, unit := range utf16.Encode([]rune(f.text)) {
		data = f.utf16.AppendUint16(data, unit)
	}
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
	return fmt.Errorf("%s: %s", f.place(offset), fmt.Sprintf(format, args...))
}
