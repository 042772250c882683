package released

import (
	"fmt"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// declarations writes what a package exports as Go source, without bodies, comments or tags.
func declarations(pkg *types.Package) string {
	w := &declarationWriter{pkg: pkg, imports: map[string]string{}}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			w.object(object)
		}
	}
	head := "package " + pkg.Name() + "\n\n"
	for _, path := range slices.Sorted(maps.Keys(w.imports)) {
		head += fmt.Sprintf("import %s %q\n", w.imports[path], path)
	}
	return head + w.String()
}

type declarationWriter struct {
	strings.Builder
	pkg     *types.Package
	imports map[string]string // names by path
}

func (w *declarationWriter) typeName(t types.Type) string {
	return types.TypeString(t, func(pkg *types.Package) string {
		if pkg != w.pkg && w.imports[pkg.Path()] == "" {
			name := pkg.Name()
			for slices.Contains(slices.Collect(maps.Values(w.imports)), name) {
				name += "_"
			}
			w.imports[pkg.Path()] = name
		}
		return w.imports[pkg.Path()]
	})
}

func (w *declarationWriter) signature(f types.Object) string {
	return f.Name() + strings.TrimPrefix(w.typeName(f.Type()), "func")
}

func (w *declarationWriter) object(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		name := object.Name()
		if basic, ok := object.Type().(*types.Basic); !ok || basic.Info()&types.IsUntyped == 0 {
			name += " " + w.typeName(object.Type())
		}
		fmt.Fprintf(w, "\nconst %s = %s\n", name, object.Val().ExactString())
	case *types.Var:
		fmt.Fprintf(w, "\nvar %s %s\n", object.Name(), w.typeName(object.Type()))
	case *types.Func:
		fmt.Fprintf(w, "\nfunc %s\n", w.signature(object))
	case *types.TypeName:
		if object.IsAlias() {
			fmt.Fprintf(w, "\ntype %s = %s\n", object.Name(), w.typeName(types.Unalias(object.Type())))
			return
		}
		fmt.Fprintf(w, "\ntype %s %s\n", object.Name(), w.definition(object.Type().Underlying()))
		for method := range object.Type().(*types.Named).Methods() {
			if method.Exported() {
				fmt.Fprintf(w, "func (%s) %s\n", w.typeName(method.Signature().Recv().Type()), w.signature(method))
			}
		}
	}
}

// definition leaves out a struct's unexported fields, but keeps whether it can be compared with ==.
func (w *declarationWriter) definition(t types.Type) string {
	fields, ok := t.(*types.Struct)
	if !ok {
		return w.typeName(t)
	}
	text, hiddenComparable := "struct {\n", true
	for field := range fields.Fields() {
		switch {
		case !field.Exported():
			hiddenComparable = hiddenComparable && types.Comparable(field.Type())
		case field.Embedded():
			text += "\t" + w.typeName(field.Type()) + "\n"
		default:
			text += "\t" + field.Name() + " " + w.typeName(field.Type()) + "\n"
		}
	}
	if !hiddenComparable {
		text += "\t_ [0]func()\n"
	}
	return text + "}"
}
