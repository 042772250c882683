package oidc

import (
	"fmt"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// The IDs of this package's checks. docs/checks.md has an entry for each.
var (
	idPermissions = check.PermissionsAWS
	idSite        = check.DiscoverySite
	idStateStore  = check.DiscoveryStateStore
	idBucket      = check.DiscoveryBucket
	idPublic      = check.DiscoveryPublic
	idAccount     = check.DiscoveryAccount
	idPolicy      = check.DiscoveryPolicy
	idNeighbours  = check.DiscoveryNeighbours
	idEncryption  = check.DiscoveryEncryption
	idDocuments   = check.DiscoveryDocuments
	idAdoption    = check.DiscoveryAdoption
	idServed      = check.DiscoveryServed
	idProvider    = check.DiscoveryProvider
	idOldServed   = check.DiscoveryOldServed
	idAssumeRole  = check.STSAssumeRole
	idTrust       = check.RolesTrust
	idAudiences   = check.RolesAudiences
	idPolicies    = check.RolesPolicies

	idClusterAccount = check.AWSAccount
	idWriters        = check.DiscoveryWriters
	idLifecycle      = check.DiscoveryLifecycle
	idEndpoint       = check.DiscoveryEndpoint
	idStateACL       = check.DiscoveryStateACL
	idReach          = check.DiscoveryReach
	idCDN            = check.DiscoveryCDN
	idShared         = check.CleanupShared
	idRolesLeft      = check.CleanupRoles
	idLeft           = check.CleanupLeft
)

func pass(id, format string, args ...any) issuer.Check {
	return finding(id, issuer.Pass, "", format, args...)
}

func warn(id, remedy, format string, args ...any) issuer.Check {
	return finding(id, issuer.Warn, remedy, format, args...)
}

func fail(id, remedy, format string, args ...any) issuer.Check {
	return finding(id, issuer.Fail, remedy, format, args...)
}

func finding(id string, result issuer.Result, remedy, format string, args ...any) issuer.Check {
	return issuer.Check{ID: id, Result: result, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

// unknown is the check that could not be made because of the error.
func unknown(id string, err error) issuer.Check {
	return finding(id, issuer.Unknown, remedyFor(err), "%v", err)
}
