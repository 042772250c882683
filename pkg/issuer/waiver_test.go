package issuer

import "testing"

func TestWaive(t *testing.T) {
	finding := Check{ID: "system.ready", Result: Fail, Subject: "ns/web-1", Owner: "ns/web"}
	for text, want := range map[string]Result{
		"system.ready":          Waived,
		"system.ready=ns/web-1": Waived,
		"system.ready=ns/web":   Waived,
		"system.ready=ns/web-2": Fail,
		"system.ready=ns/*":     Waived,
		"system.ready=*/web-*":  Waived,
		"system.ready=*":        Fail,
		"system.ready=n/*":      Fail,
		"system.logs":           Fail,
	} {
		w, err := ParseWaiver(text)
		if err != nil || w.String() != text {
			t.Fatalf("%s: %v, %v", text, w, err)
		}
		if got := (Checks{finding}).Waive([]Waiver{w})[0].Result; got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	if (Waiver{ID: finding.ID, Subject: "*"}).Lifts(Check{ID: finding.ID, Result: Unknown}) {
		t.Error("a pattern lifts a finding that is about no object")
	}
	if got := (Checks{finding}).Waive([]Waiver{{ID: finding.ID, Reason: "known"}}); got[0].Reason != "known" {
		t.Errorf("the reason is lost: %+v", got)
	}
	if (Waiver{ID: finding.ID, Spent: true}).Lifts(finding) {
		t.Error("a spent waiver lifts")
	}
}

func TestCertainOutagesCannotBeWaived(t *testing.T) {
	for _, id := range []string{"kubernetes.version", "kops.version", "issuer.duplicate", "step.unsafe"} {
		if _, err := ParseWaiver(id); err == nil {
			t.Errorf("%s was taken", id)
		}
		// As from a record that someone has edited.
		if (Waiver{ID: id}).Lifts(Check{ID: id, Result: Fail}) {
			t.Errorf("%s was lifted", id)
		}
	}
	for _, text := range []string{"", "all", "*", "system.ready=", "system.ready=ns/[", "system.ready,system.logs"} {
		if _, err := ParseWaiver(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}
