// Package rejection tells whether tokens are being rejected: it recognises
// rejections in logs, and judges whether a count of them is more than chance.
package rejection

import "math"

// Limit returns the most rejections that are put down to chance where expected
// are due. Counts of independent events vary by their square root: the limit
// allows a quarter more than expected, for drift and for error in the estimate,
// then five standard deviations, then two strays. So a background that keeps its
// rate exceeds it less than once in ten thousand looks, and where nothing is
// expected the third rejection does.
func Limit(expected float64) float64 {
	mean := 1.25 * expected
	return mean + 5*math.Sqrt(mean) + 2
}
