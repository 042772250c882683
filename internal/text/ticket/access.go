package ticket

import (
	"slices"

	"issuer-migrate/pkg/issuer"
)

func isPolicy(o issuer.Object) bool { return o.Kind == "S3 bucket policy" }

// objects adds to the planner's objects what the flags allow.
func (w writer) objects(planned []issuer.Object) []issuer.Object {
	if len(planned) == 0 {
		return nil
	}
	store := w.Migration.Store
	var all []issuer.Object
	if w.CreateBucket {
		all = append(all, issuer.Object{Kind: "S3 bucket", Name: store.Bucket, Detail: "made in " + store.Region + " if it is missing, with ACLs off"})
	}
	public := slices.ContainsFunc(planned, isPolicy)
	if public && (w.CreateBucket || w.AllowPublicPolicy) {
		detail := "BlockPublicPolicy and RestrictPublicBuckets are turned off, on this bucket only"
		if !w.AllowPublicPolicy {
			detail += ", and only if this run makes it"
		}
		all = append(all, issuer.Object{Kind: "S3 Block Public Access", Name: store.Bucket, Detail: detail})
	}
	all = append(all, planned...)
	if w.CreateCDN { // ahead of the provider, which comes last
		all = slices.Insert(all, len(all)-1,
			issuer.Object{Kind: "CloudFront distribution", Name: w.Migration.To, Detail: "origin access control, HTTPS only, no caching; deploying can take half an hour"},
			issuer.Object{Kind: "S3 bucket policy", Name: store.Bucket, Detail: "read on these two objects, for that distribution only"})
	}
	return all
}

func (w writer) awsChanges(objects []issuer.Object) []string {
	var changes []string
	if w.Live != nil && w.Live.AWS != nil && w.has(issuer.Switch) {
		changes = slices.Clone(w.Live.AWS)
	} else {
		for _, o := range objects {
			changes = append(changes, o.Kind+" "+o.Name+" ("+o.Detail+")")
		}
	}
	if w.Live == nil && !w.CreateCDN && !w.AllowPublicPolicy && !w.CreateBucket && slices.ContainsFunc(objects, isPolicy) {
		changes = append(changes, "if the bucket blocks public policies, as new ones do, the run stops until it is given --allow-public-policy")
	}
	if w.AllowRoleEdits && w.has(issuer.Switch) {
		changes = append(changes, "each IAM role that trusts OLD gets the same statements for NEW; none is changed or removed")
	}
	if w.Migration.ServesOld() && w.has(issuer.Drop) {
		changes = append(changes, "at the drop, the IAM roles that kOps manages stop trusting OLD")
	}
	return append(changes, eachStage)
}

const eachStage = "in each stage, kops writes its state store, gives the API servers' launch templates a new version, and terminates their instances"

func (w writer) security() []Fact {
	probes := "An unprivileged pod starts on each node, in " + w.ProbeNamespace + ", to prove that the CNI works."
	if w.NodeProbe {
		probes = "A pod that runs as root starts on each node, in " + w.ProbeNamespace + ", with kubelet's pods folder and the CNI's configuration mounted read-only. " +
			"It could read every token and Secret volume there; it prints tokens' claims and never a signature. An unprivileged pod on each node proves that the CNI works."
	}
	secrets := "No Secret is read, so a token that was pasted into one goes unseen."
	if w.Migration.Rotation != nil {
		secrets = "Only the Secrets of legacy tokens are read, so a token that was pasted into another goes unseen."
	}
	if w.ScanSecrets {
		secrets = "Every Secret, ConfigMap, workload and custom resource is read, and searched in memory for old tokens. No value is shown or stored."
	}
	if !w.has(issuer.Drop) {
		probes = "None before the gate of the drop."
	}
	facts := []Fact{
		{"Probe pods", probes},
		{"Secrets", secrets},
		{"Tokens", "10-minute tokens are minted for kube-public/default and the system accounts, to try each API server. They stay in memory."},
		{"Permissions", "In Kubernetes, those of an administrator. In AWS, what kops needs, and what the changes above take. docs/security.md and docs/aws.md have the least that will do."},
	}
	if w.audited() {
		log := "The API servers' audit logs are read through their kubelets, to see which token each request used."
		if !w.Cluster.OwnAudit {
			log = "Until the drop, the API servers log the metadata of service accounts' requests, to a file of bounded size. " + log
		}
		facts = append(facts, Fact{"Audit log", log})
	}
	if w.Migration.Rotation != nil {
		facts = append(facts, Fact{"Keys", "kops makes the new key, in its state store, and keeps the distrusted one there. Only their public halves are read."})
	}
	if w.Migration.Store != nil && w.has(issuer.Switch) {
		facts = append(facts, Fact{"Exposure", "Anybody can read the two documents, which hold public keys only. Whoever can write to " + w.Migration.Store.String() + " can assume every role that trusts NEW."})
	}
	return facts
}
