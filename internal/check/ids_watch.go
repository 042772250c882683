package check

// The watch.
var (
	DiscoveryForeignKey = define("discovery.foreign-key", WaivedByName)
	KeysAge             = define("keys.age")
)
