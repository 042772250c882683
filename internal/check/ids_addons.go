package check

// The add-ons' own roles, and the pod identity webhook.
var (
	EnableBusy         = define("enable.busy", Unwaivable)
	EnableOrder        = define("enable.order")
	AddonsHold         = define("addons.hold", Unwaivable)
	AddonsOthers       = define("addons.others", WaivedByName)
	AddonsQuota        = define("addons.quota")
	AddonsPolicies     = define("addons.policies")
	AddonsPods         = define("addons.pods", WaivedByName)
	WebhookCertManager = define("webhook.cert-manager")
	WebhookOther       = define("webhook.other", Unwaivable)
	WebhookAdmits      = define("webhook.admits", Unwaivable)
	WebhookInjects     = define("webhook.injects")
	AccountsTrust      = define("accounts.trust", WaivedByName)
	AccountsPods       = define("accounts.pods")
)
