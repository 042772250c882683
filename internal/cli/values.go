package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/rollout"
)

// duration is a flag that prints as people write it. Zero is refused where it would mean the default further down.
type duration struct {
	value    *time.Duration
	zeroIsOK bool
}

func positive(value *time.Duration) duration { return duration{value: value} }

func (d duration) Type() string { return "duration" }

func (d duration) String() string {
	if d.value == nil || *d.value == 0 {
		return "0"
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.value.String())
}

func (d duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 || parsed == 0 && !d.zeroIsOK {
		return errors.New("write a duration above zero, as in 90s, 10m or 2h")
	}
	*d.value = parsed
	return nil
}

// checkedList is a flag that can be repeated, or given several values with commas between them.
type checkedList struct {
	values *[]string
	check  func(string) error
}

func (l checkedList) Type() string { return "string" }

func (l checkedList) String() string {
	if l.values == nil {
		return ""
	}
	return strings.Join(*l.values, ",")
}

func (l checkedList) Set(text string) error {
	if text == "" {
		return nil
	}
	for value := range strings.SplitSeq(text, ",") {
		if err := l.check(value); err != nil {
			return err
		}
		*l.values = append(*l.values, value)
	}
	return nil
}

func checkExclusion(text string) error {
	if text == rollout.ExcludeNone {
		return nil
	}
	return refresh.CheckExclusion(text)
}

func checkNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%q is not the name of a namespace, which has only lower-case letters, digits and dashes", name)
	}
	return nil
}
