package cli

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ownCommands are those that work on a cluster or a manifest.
func ownCommands() []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(newRoot().Commands()), func(cmd *cobra.Command) bool { return cmd.GroupID == "" })
}

func TestHelpIsShortAndHelpAllIsComplete(t *testing.T) {
	flagLine := regexp.MustCompile(`(?m)^  (-\w,|   ) --([\w-]+)`)
	for _, cmd := range ownCommands() {
		_, short, _ := execute(cmd.Name(), "--help")
		if n := len(flagLine.FindAllString(short, -1)); n > 14 || !strings.Contains(short, "--help-all") || !strings.Contains(short, "Examples:") {
			t.Errorf("`%s --help` has %d flags, or no example, or no way to the rest:\n%s", cmd.Name(), n, short)
		}
		code, all, _ := execute(cmd.Name(), "--help-all")
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if code != 0 || !slices.ContainsFunc(flagLine.FindAllStringSubmatch(all, -1), func(match []string) bool { return match[2] == f.Name }) {
				t.Errorf("`%s --help-all` exits %d, or lacks --%s", cmd.Name(), code, f.Name)
			}
		})
		for line := range strings.Lines(short + all) {
			if len(strings.TrimSuffix(line, "\n")) > 80 {
				t.Errorf("the help of %s has a line of over 80 columns: %s", cmd.Name(), line)
			}
		}
	}
}

// TestCommandReference keeps docs/commands.md in step with the help.
func TestCommandReference(t *testing.T) {
	var page strings.Builder
	fmt.Fprintf(&page, "# Command reference\n\nGenerated from the help by `go test ./internal/cli -update`.\n\n%s\n\n", markdownText(newRoot().Long))
	page.WriteString("`version` prints the version, and `completion bash` (or `zsh`, `fish`, `powershell`) a completion script.\n")
	commands := ownCommands()
	for _, cmd := range commands {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n```sh\n%s\n```\n", cmd.Name(), markdownText(cmd.Long), strings.ReplaceAll(cmd.Example, "\n  ", "\n")[2:])
		heading := "\n"
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if groupOf(f.Name) == "" {
				page.WriteString(heading + flagRow(f) + "\n")
				heading = ""
			}
		})
	}
	page.WriteString("\n## Shared flags\n")
	for _, group := range flagGroups {
		fmt.Fprintf(&page, "\n### %s\n", group.title)
		earlier := ""
		for name := range strings.FieldsSeq(group.names) {
			var rows, with, without []string
			for _, cmd := range commands {
				if f := cmd.Flag(name); f == nil {
					without = append(without, cmd.Name())
				} else {
					rows, with = append(rows, flagRow(f)), append(with, cmd.Name())
				}
			}
			if rows = slices.Compact(rows); len(rows) != 1 {
				t.Fatalf("--%s must have one meaning, and has %q", name, rows)
			}
			where := strings.Join(with, ", ")
			if len(without) < len(with) {
				where = strings.TrimSuffix("all but "+strings.Join(without, ", "), " but ")
			}
			if where != earlier {
				fmt.Fprintf(&page, "\nIn %s:\n\n", where)
			}
			page.WriteString(rows[0] + "\n")
			earlier = where
		}
	}
	const path = "../../docs/commands.md"
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(path); string(have) != page.String() {
		t.Error("docs/commands.md is out of date: run `go test ./internal/cli -update`")
	}
}

func markdownText(text string) string {
	return regexp.MustCompile(`--[a-z][a-z-]*(\.\.\.|=[a-z]+)?|ISSUER_MIGRATE_<FLAG>|NAMESPACE/\*|\$\w+`).ReplaceAllString(text, "`$0`")
}

func flagRow(f *pflag.Flag) string {
	value, meaning := pflag.UnquoteUsage(f)
	name := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
		meaning += " (default " + f.DefValue + ")"
	}
	return "- `" + name + "`: " + markdownText(meaning)
}

// TestAdvisedFlagsExist reads every string of the product. A command of ours that one
// spells out must have its flags, and the flag of a fix must be one of apply's.
func TestAdvisedFlagsExist(t *testing.T) {
	command, flag := regexp.MustCompile("(?:`|  )issuer-migrate ([a-z][a-z-]*)((?:[^`\n\\\\]|\\\\\n)*)"), regexp.MustCompile(` --([a-z-]+)`)
	root, advised := newRoot(), 0
	inspect := func(path, text string) {
		for _, advice := range command.FindAllStringSubmatch(text, -1) {
			cmd, _, err := root.Find([]string{advice[1]})
			for _, name := range flag.FindAllStringSubmatch(advice[2], -1) {
				if advised++; err != nil || cmd.Flag(name[1]) == nil {
					t.Errorf("%s advises %s, which has no --%s", path, advice[1], name[1])
				}
			}
		}
	}
	for _, folder := range []string{"../../internal", "../../pkg"} {
		if err := filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				inspect(path, literal(node))
				if call, ok := node.(*ast.CallExpr); ok && len(call.Args) == 1 {
					if method, ok := call.Fun.(*ast.SelectorExpr); ok && method.Sel.Name == "WithFlag" {
						inspect(path, "`issuer-migrate apply "+literal(call.Args[0]))
					}
				}
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	if advised < 20 {
		t.Errorf("only %d advised flags were found", advised)
	}
}

func literal(node ast.Node) (text string) {
	if value, ok := node.(*ast.BasicLit); ok {
		text, _ = strconv.Unquote(value.Value) // a number gives no text
	}
	return text
}
