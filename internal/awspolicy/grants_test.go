package awspolicy

import (
	"fmt"
	"slices"
	"testing"
)

func TestBeyondAndSplit(t *testing.T) {
	allow := func(resource string, c Conditions, actions ...string) Statement {
		return Statement{Effect: Allow, Action: actions, Resource: Values{resource}, Condition: c}
	}
	tagged := Conditions{"StringEquals": {"aws:ResourceTag/KubernetesCluster": {"a"}}}
	p := Policy{}.With(allow("*", nil, "ec2:A", "ec2:B"), allow("*", tagged, "ec2:C"), allow("*", nil, "ec2:D"))
	if got := p.Beyond(Policy{}.With(allow("*", nil, "ec2:A"), allow("*", tagged, "ec2:B"), allow("other", nil, "ec2:D"))); !slices.Equal(got.Actions(), []string{"ec2:B", "ec2:C", "ec2:D"}) || len(got.Statements) != 2 {
		t.Errorf("a narrower grant was taken for the same: %s", got)
	}

	for i := range 200 {
		p = p.With(allow(fmt.Sprint("arn:aws:s3:::bucket-", i), nil, "s3:GetObject"))
	}
	var joined Policy
	for _, part := range p.Split(6144) {
		if joined = joined.With(part.Statements...); len(part.String()) > 6144 {
			t.Errorf("a part has %d characters", len(part.String()))
		}
	}
	if lost := p.Beyond(joined); len(lost.Statements) > 0 {
		t.Errorf("lost %s", lost)
	}
}
