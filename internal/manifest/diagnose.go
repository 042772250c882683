package manifest

import (
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/manifest/textline"
	"issuer-migrate/internal/manifest/yamledit"
)

var (
	yamlError     = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	// action matches the start of a Go, Jinja, ERB or Terraform template's action.
	action = regexp.MustCompile(`\{\{|\{%|<%|%\{`)
	// placeholder also matches the variables of envsubst, make and Terraform.
	placeholder = regexp.MustCompile(action.String() + `|\$[{(A-Z_]`)
	// strayVariable matches a variable where YAML wants a key, an expression that breaks the line's syntax, and Jinja's comment.
	strayVariable = regexp.MustCompile(`^[ \t-]*(\$[{(A-Za-z_]|\{#|@[A-Z_]+@)|\$\{[^}]*[,:(\[][^}]*\}`)
	yttDirective  = regexp.MustCompile(`^[ \t-]*([\w.]+: *)?#@ +(data\.values|load\(|if |for )`)
	strayNBSP     = regexp.MustCompile(`^[ -]*([\w."/-]+:)?\x{a0}`)
	// opensBlock matches a line after which a block scalar starts.
	opensBlock = regexp.MustCompile(`[:-]\s+[|>][-+0-9]*\s*(#.*)?$`)
)

// syntaxError turns a parser's complaint into the likeliest cause, with its line in the file.
func (d *document) syntaxError(err error) error {
	if err := d.knownCause(); err != nil {
		return err
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // without a number, the document's first line
	at, cause := yamledit.NewLayout(d.text).LineOffset(line), parts[2]
	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil {
		at = max(strings.Index(d.text, "*"+anchor[1]), 0)
		return d.file.errorAt(d.start+at, "the alias *%s has no anchor above it in the same document. Define &%[1]s there, or write the value out", anchor[1])
	}
	for offset, line := range structureLines(d.text) {
		if offset >= at && strings.Contains(textline.Indent(line, 0), "\t") && !strings.HasPrefix(d.text, "{") {
			return d.file.errorAt(d.start+offset, "this line is indented with a tab, which YAML forbids. Indent it with spaces")
		}
	}
	return d.file.errorAt(d.start+at, "not valid YAML or JSON: %s. Check the indentation, quotes and brackets from this line on", cause)
}

// knownCause looks for the usual reasons why a file is no manifest yet.
func (d *document) knownCause() error {
	for at, line := range structureLines(d.text) {
		switch {
		case strings.HasPrefix(line, "<<<<<<<"):
			return d.file.errorAt(d.start+at, "a merge conflict is not resolved. Resolve it first")
		case action.MatchString(line) || strayVariable.MatchString(line):
			return d.templateError(at)
		case strings.HasPrefix(line, "```"):
			return d.file.errorAt(d.start+at, "a Markdown code fence was copied along. Remove the lines of ```")
		case strings.HasPrefix(strings.TrimLeft(line, " \t"), "//"):
			return d.file.errorAt(d.start+at, "neither JSON nor YAML has // comments. Remove the line")
		case strayNBSP.MatchString(line):
			return d.file.errorAt(d.start+at, "a no-break space (U+00A0), as copied from a web page, stands for a space. Type the line again")
		}
	}
	return nil
}

func (d *document) templateError(at int) error {
	return d.file.errorAt(d.start+at, "this is a template that has not been rendered. "+
		"Render it, for example with `kops toolbox template`, and run `issuer-migrate plan` on the result: "+
		"it lists the fields to set in the template at each stage")
}

// structureLines yields the lines that are neither comments nor inside a block
// scalar, where scripts have braces and tabs of their own. It goes by the looks
// of the lines, as it serves text that doesn't parse.
func structureLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		block := -1 // the indentation of the line that opened a block scalar
		for at, line := range textline.All(text) {
			indent := len(line) - len(strings.TrimLeft(line, " -"))
			if textline.IsBlank(line) || textline.IsComment(line) || block >= 0 && indent > block {
				continue
			}
			if block = -1; opensBlock.MatchString(line) {
				block = indent
			}
			if !yield(at, line) {
				return
			}
		}
	}
}

// plannedFrom are the parts of a Cluster that a plan is made from. A placeholder
// elsewhere, as in a hook's script, may well be meant.
var plannedFrom = []string{
	"metadata.name", "spec.cloudProvider", "spec.configBase", "spec.kubernetesVersion", "spec.masterPublicName",
	"spec.kubernetesApiAccess", "spec.nonMasqueradeCIDR", "spec.subnets", "spec.serviceAccountIssuerDiscovery",
	"spec.kubeAPIServer.serviceAccountIssuer", "spec.kubeAPIServer.additionalServiceAccountIssuers",
	"spec.kubeAPIServer.apiAudiences", "spec.kubeAPIServer.oidcIssuerURL", "spec.kubeAPIServer.anonymousAuth",
	"spec.kubeAPIServer.serviceAccountSigningKeyFile", "spec.kubeAPIServer.serviceAccountKeyFile", "spec.topology.dns",
}

// checkRendered finds the placeholders that are valid YAML.
func (d *document) checkRendered(object *yaml.Node) error {
	// To YAML, ytt's directives are comments, and the values that they stand for are null.
	if !d.noDirectives {
		for at, line := range textline.All(d.text) {
			if strings.Contains(line, "#@") && yttDirective.MatchString(line) {
				return d.templateError(at)
			}
		}
		d.noDirectives = true
	}
	for _, path := range plannedFrom {
		n := object
		for key := range strings.SplitSeq(path, ".") {
			n = yamledit.Child(n, key)
		}
		if found := yamledit.Find(yamledit.Resolve(n), func(n *yaml.Node) bool { return placeholder.MatchString(yamledit.Resolve(n).Value) }); found != nil {
			return d.templateError(d.offset(found))
		}
	}
	return nil
}
