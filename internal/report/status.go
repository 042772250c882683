package report

import (
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// Status prints where a migration or a rotation stands. now is for the keys' ages.
func (p Printer) Status(s issuer.Status, now time.Time, c Conclusion) error {
	title := withTally("Status of "+s.Cluster, s.Checks)
	return p.print(content{command: "status", title: title, checks: s.Checks, Conclusion: c, json: statusJSON(s, c), body: func(d document) {
		d.facts(append(namesOf(issuer.Migration{From: s.From, To: s.To, Rotation: s.Rotation}).legend(s.Stage), statusFacts(s)...))
		d.checks(s.Checks)
		notes := s.Explanation
		for _, server := range s.Servers {
			if server.Problem != "" {
				notes = append(notes[:len(notes):len(notes)], server.Node+": "+server.Problem)
			}
		}
		if len(s.Servers) > 0 {
			d.heading("")
			d.table(serverRows(s))
		}
		if len(s.Keys) > 0 {
			d.heading("")
			d.table(keyRows(s, now))
		}
		if len(notes) > 0 {
			d.heading("")
			d.list(notes)
		}
	}})
}

func statusFacts(s issuer.Status) (rows [][]string) {
	if !s.SwitchTime.IsZero() {
		rows = append(rows, []string{"Switch time", timestamp(s.SwitchTime)})
	}
	if s.HoldersLeft != nil {
		rows = append(rows, []string{"Holders left", english.Number(*s.HoldersLeft) + " may still use an old token, going by the ages of pods"})
	}
	if !s.DropDue.IsZero() {
		rows = append(rows, []string{"Drop due", timestamp(s.DropDue) + " at the earliest, without restarts"})
	}
	return rows
}

func serverRows(status issuer.Status) [][]string {
	n := names{status.From, status.To}
	rows := [][]string{{"API server", "Group", "Signs", "Accepts", "State"}}
	for _, s := range status.Servers {
		state := "ready"
		if !s.Ready {
			state = "not ready"
		}
		if s.Cordoned {
			state += ", cordoned"
		}
		if s.Leaving {
			state += ", leaving"
		}
		row := []string{s.Node, s.Group, n.of(s.Issuers.Signer()), n.all(s.Issuers), state}
		if status.Rotation != nil {
			row[2], row[3] = keysOf(s, status.Rotation)
		} else if row[2] == s.Issuers.Signer() {
			row[2] = "the first" // a URL twice wouldn't fit
		}
		rows = append(rows, row)
	}
	return rows
}
