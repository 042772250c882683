package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"issuer-migrate/internal/kube/refresh"
)

// addExclude adds the flag that keeps workloads from being evicted.
func addExclude(f *pflag.FlagSet, exclude *[]string) {
	f.Var(checkedList{exclude, refresh.CheckExclusion}, "exclude", "evict no pod of this `workload`: NAMESPACE/NAME, or NAMESPACE/* for all there; repeatable")
}

// addNamespaces adds the flag that narrows evictions to some namespaces.
func addNamespaces(f *pflag.FlagSet, namespaces *[]string) {
	f.VarP(checkedList{namespaces, checkNamespace}, "namespace", "n", "only pods of this `namespace`; repeatable")
}

func checkNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%q is not the name of a namespace, which has only lower-case letters, digits and dashes", name)
	}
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
