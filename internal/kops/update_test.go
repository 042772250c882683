package kops

import "testing"

func TestOnlyTheOrderOfAudiencesIsIgnored(t *testing.T) {
	const reordered = "  \tClientIDs           \t [b, a] -> [a, b]\n"
	for details, pending := range map[string]int{
		reordered: 0,
		"  \tClientIDs           \t [a] -> [a, b]\n":        1,
		reordered + "  \tTags                \t {} -> {}\n": 1,
		"   internal consistency error!\n":                  2,
	} {
		out := "Will modify resources:\n  IAMOIDCProvider/c\n" + details + "\nMust specify --yes to apply changes\n"
		if p, err := parsePreview(out, nil, nil); err != nil || len(p.Issuer)+len(p.Unrelated) != pending {
			t.Errorf("%q: %+v, %v", details, p, err)
		}
	}
}
