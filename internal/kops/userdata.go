package kops

import (
	"compress/gzip"
	"encoding/base64"
	"io"
	"regexp"
	"strings"
)

// compressedConfig is the line in which user data has the boot configuration, with compressUserData.
var compressedConfig = regexp.MustCompile(`^echo "([A-Za-z0-9+/=]+)" \| base64 -d \| gzip -d > conf/kube_env\.yaml$`)

// expandUserData takes the removed and added lines of a change to user data. If
// they are two versions of the compressed configuration, it returns the lines in
// which those differ. Otherwise it returns them as they are.
func expandUserData(lines []string) []string {
	if len(lines) != 2 {
		return lines
	}
	before, after := decompress(lines[0]), decompress(lines[1])
	if len(before) == 0 || len(before) != len(after) {
		return lines
	}
	var changed []string
	for i := range before {
		if before[i] != after[i] {
			changed = append(changed, before[i], after[i])
		}
	}
	return changed
}

// decompress returns the lines of the configuration in a line of user data, or nil.
func decompress(line string) []string {
	match := compressedConfig.FindStringSubmatch(line)
	if match == nil {
		return nil
	}
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(match[1])))
	if err != nil {
		return nil
	}
	// User data has at most 16 kB, which bounds what it expands to.
	config, err := io.ReadAll(reader)
	if err != nil {
		return nil
	}
	return strings.Split(string(config), "\n")
}
