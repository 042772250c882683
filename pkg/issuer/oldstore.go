package issuer

import "strings"

// OldStore returns the place in S3 that has OLD's documents, or nil if none is known.
// Its Region is empty.
func (m Migration) OldStore() *Store {
	if store, ok := m.Original.Discovery.store(); ok {
		return &store
	}
	if store, ok := storeBehind(m.From); ok {
		return &store
	}
	return nil
}

// storeBehind returns the store with whose documents S3 answers for an issuer, at any of its forms of URL.
func storeBehind(issuer string) (Store, bool) {
	m := anyS3URL.FindStringSubmatch(issuer)
	if m == nil {
		return Store{}, false
	}
	at, err := ParseStore("s3://" + strings.TrimPrefix(m[1]+m[2], "/"))
	return at, err == nil
}
