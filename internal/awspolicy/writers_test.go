package awspolicy

import "testing"

func TestWhoMayWriteTheDocuments(t *testing.T) {
	const (
		put  = `"Action":"s3:PutObject","Resource":"arn:b/*"`
		all  = `{"Effect":"Allow","Principal":"*",` + put
		deny = all + `},{"Effect":"Deny","Principal":"*",` + put
	)
	for statements, want := range map[string]Reach{
		all + `}`: Anybody,
		`{"Effect":"Allow","Principal":{"AWS":"*"},"NotAction":"s3:Get*","NotResource":"arn:b/logs/*"}`: Anybody,
		`{"Effect":"Allow","Principal":"*","Action":"s3:PutBucketPolicy","Resource":"arn:b"}`:           Anybody,
		`{"Effect":"Allow","Principal":"*","Action":"s3:Put*","Resource":"arn:b/${aws:username}/*"}`:    Anybody,
		`{"Effect":"Allow","NotPrincipal":{"AWS":"222"},` + put + `}`:                                   Anybody,
		`{"Effect":"Allow","Principal":"*","Action":"s3:PutObject","Resource":"arn:b/uploads/*"}`:       OwnAccounts,
		`{"Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"arn:b/*"}`:               OwnAccounts,
		`{"Effect":"Allow","Principal":{"AWS":["111","arn:aws:iam::111:role/ci"]},` + put + `}`:         OwnAccounts,
		`{"Effect":"Allow","Principal":{"AWS":["111","arn:aws:iam::222:root"]},` + put + `}`:            Others,
		`{"Effect":"Allow","Principal":{"Service":"logging.s3.amazonaws.com"},` + put + `}`:             Others,

		// A stranger can meet these.
		all + `,"Condition":{"StringEquals":{"aws:Referer":"secret"}}}`:                     Anybody,
		all + `,"Condition":{"StringEquals":{"aws:PrincipalTag/team":"ops"}}}`:              Anybody,
		all + `,"Condition":{"StringEquals":{"s3:x-amz-acl":"bucket-owner-full-control"}}}`: Anybody,
		all + `,"Condition":{"ArnLike":{"aws:PrincipalArn":"arn:aws:iam::*:role/ci"}}}`:     Anybody,
		all + `,"Condition":{"StringLike":{"aws:PrincipalArn":"arn:aws:*"}}}`:               Anybody,
		all + `,"Condition":{"StringEqualsIfExists":{"aws:SourceVpce":"vpce-1"}}}`:          Anybody,
		all + `,"Condition":{"Null":{"aws:PrincipalOrgID":"false"}}}`:                       Anybody,
		all + `,"Condition":{"IpAddress":{"aws:SourceIp":["10.0.0.0/8","0.0.0.0/1"]}}}`:     Anybody,

		all + `,"Condition":{"IpAddress":{"aws:SourceIp":"198.51.100.0/24"}}}`:                 Others,
		all + `,"Condition":{"StringEquals":{"aws:PrincipalOrgID":"o-1"}}}`:                    Others,
		all + `,"Condition":{"ForAnyValue:StringLike":{"aws:PrincipalOrgPaths":"o-1/*"}}}`:     Others,
		all + `,"Condition":{"StringEquals":{"s3:DataAccessPointAccount":"222"}}}`:             Others,
		all + `,"Condition":{"StringEquals":{"s3:DataAccessPointAccount":"111"}}}`:             OwnAccounts,
		all + `,"Condition":{"ArnLike":{"aws:PrincipalArn":"arn:aws:iam::111:role/deploy*"}}}`: OwnAccounts,

		deny + `,"Condition":{"Bool":{"aws:SecureTransport":"false"}}}`:            Anybody,
		deny + `,"Condition":{"StringEquals":{"aws:PrincipalType":"Anonymous"}}}`:  Anybody,
		deny + `,"Condition":{"NotIpAddress":{"aws:SourceIp":"198.51.100.0/24"}}}`: PerhapsAnybody,
		deny + `,"Condition":{"StringNotEquals":{"aws:PrincipalOrgID":"o-1"}}}`:    Others,
	} {
		if _, got := parse(t, statements).Writers([]string{"111"}, "arn:b", "arn:b/prod/jwks"); got != want {
			t.Errorf("%s: %d, want %d", statements, got, want)
		}
	}
}
