package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"text/tabwriter"

	"issuer-migrate/test/lab/workload"
)

// assetsURL answers kops' requests for the hashes of files that no machine of the lab downloads.
const assetsURL = workload.LabURL + "/assets"

// CommandURL takes the arguments of a `lab` command, as a JSON list by POST, and answers with its output.
const CommandURL = workload.LabURL + "/command"

// CommandUsage lists the commands.
const CommandUsage = `  lab counts          what the workloads have seen
  lab instances       every instance launched so far
  lab terminate ID    end an instance, as the autoscaler would
  lab settle          wait until the cluster is whole again
  lab stop-churn      keep the production shape's workers from coming and going
  lab on ID SCRIPT    run a shell script on a machine
  lab sign CLAIMS     sign a JSON object with the service-account key
`

func (l *Lab) serveControl(context.Context) error {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /report/{name}/{outcome}", l.serveReport)
	mux.HandleFunc("GET /assets/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("0", 64))
	})
	mux.HandleFunc("POST /command", func(w http.ResponseWriter, r *http.Request) {
		var args []string
		var output strings.Builder
		err := json.NewDecoder(r.Body).Decode(&args)
		if err == nil {
			err = l.command(r.Context(), &output, args)
		}
		if err != nil {
			http.Error(w, output.String()+err.Error(), http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, output.String())
	})
	return l.listenAndServe(strings.TrimPrefix(workload.LabURL, "http://"), mux)
}

func (l *Lab) command(ctx context.Context, output *strings.Builder, args []string) error {
	is := func(name string, operands int) bool { return len(args) == 1+operands && args[0] == name }
	switch {
	case is("counts", 0):
		return l.Counts().Print(output)
	case is("instances", 0):
		return l.PrintInstances(output)
	case is("terminate", 1):
		return l.Terminate(ctx, args[1])
	case is("settle", 0):
		return l.Settle(ctx)
	case is("stop-churn", 0):
		l.StopChurn()
		return nil
	case is("on", 2):
		text, err := l.RunOn(ctx, args[1], args[2])
		output.WriteString(text)
		return err
	case is("sign", 1):
		var claims map[string]any
		if err := json.Unmarshal([]byte(args[1]), &claims); err != nil {
			return fmt.Errorf("the claims must be a JSON object: %w", err)
		}
		token, err := l.Sign(ctx, claims)
		output.WriteString(token + "\n")
		return err
	}
	return fmt.Errorf("usage:\n%s", strings.TrimRight(CommandUsage, "\n"))
}

// PrintInstances writes Instances as a table.
func (l *Lab) PrintInstances(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "INSTANCE\tGROUP\tADDRESS\tSTATE\tISSUERS\tKEYS") // Flush reports errors
	for _, i := range l.Instances() {
		state := "running"
		if i.Terminated {
			state = "terminated"
		}
		var keys []string
		for _, key := range i.Keys {
			keys = append(keys, key[:8])
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", i.ID, i.Group, i.IP, state, strings.Join(i.Issuers, ","), strings.Join(keys, ","))
	}
	return table.Flush()
}
