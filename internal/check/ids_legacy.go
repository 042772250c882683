package check

// KeysLegacy is about the Secrets whose legacy tokens die with a signing key.
var KeysLegacy = define("keys.legacy", WaivedByName)
