package issuer

// Files has, by path, a digest of each file that file assets put on a machine.
type Files map[string]string

// fileChange is what some API servers get from two manifests.
type fileChange struct {
	servers       string
	before, after Files
}

// compareFiles pairs the files of each group that runs an API server. Where a manifest
// comes without a group, the files of the Cluster stand for that group's.
func compareFiles(base, next Cluster) []fileChange {
	var changes []fileChange
	for _, g := range next.Groups {
		after, ok := next.GroupFiles[g.Name]
		if !ok {
			continue
		}
		before, known := base.GroupFiles[g.Name]
		if !known {
			before = base.Files
		}
		changes = append(changes, fileChange{"group " + g.Name, before, after})
	}
	if changes == nil {
		return []fileChange{{"the control plane", base.Files, next.Files}}
	}
	return changes
}
