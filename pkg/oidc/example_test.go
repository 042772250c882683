package oidc_test

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"log"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// Files gives what a team needs to publish an issuer through its own review.
// Client.Publish takes the same Site, and makes the changes itself.
func ExampleFiles() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		log.Fatal(err)
	}
	store := issuer.Store{Bucket: "acme-oidc", Prefix: "prod", Region: "eu-west-1"}
	files, err := oidc.Files(oidc.Site{
		Issuer:  store.URL(false),
		Store:   store,
		Cluster: "prod.example.com",
		Keys:    jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), KeyID: "1"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(files["bucket-policy.json"]))
	// Output:
	// {
	//   "Version": "2012-10-17",
	//   "Statement": [
	//     {
	//       "Sid": "ReadIssuerDocuments6754AF96",
	//       "Effect": "Allow",
	//       "Principal": "*",
	//       "Action": "s3:GetObject",
	//       "Resource": [
	//         "arn:aws:s3:::acme-oidc/prod/.well-known/openid-configuration",
	//         "arn:aws:s3:::acme-oidc/prod/openid/v1/jwks"
	//       ]
	//     }
	//   ]
	// }
}
