package kops

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
)

// StateVersion returns a value that changes whenever the spec or the applied spec under
// configBase is written, even with what it held before. metadata.generation
// won't do: `kops replace` with an unchanged file resets it.
func StateVersion(ctx context.Context, config aws.Config, configBase issuer.Store) (string, error) {
	return versionOf(ctx, config, configBase, nil)
}

// KeysVersion is StateVersion for a rotation. It also changes when the keyset is written, or a
// configuration that API servers get their keys from. It asks for no file's contents.
func KeysVersion(ctx context.Context, config aws.Config, configBase issuer.Store, groups []issuer.Group) (string, error) {
	files := []string{"pki/private/" + keysetName + "/keyset.yaml"}
	for _, g := range groups {
		if g.APIServer {
			files = append(files, nodeupConfig(g))
		}
	}
	return versionOf(ctx, config, configBase, files)
}

// versionOf looks at both specs, and at files that may be missing: a keyStore may be elsewhere, and a group not made yet.
func versionOf(ctx context.Context, config aws.Config, configBase issuer.Store, optional []string) (string, error) {
	client := s3.NewFromConfig(config, func(o *s3.Options) {
		o.Region = configBase.Region
		// kOps' own settings for a state store that isn't in AWS' S3.
		if endpoint := os.Getenv("S3_ENDPOINT"); endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = aws.String(endpoint), true
			o.Credentials = credentials.NewStaticCredentialsProvider(os.Getenv("S3_ACCESS_KEY_ID"), os.Getenv("S3_SECRET_ACCESS_KEY"), "")
		}
	})
	sum := sha256.New()
	for _, name := range append([]string{"config", completedSpec}, optional...) {
		head, err := client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &configBase.Bucket, Key: aws.String(configBase.Key(name))})
		if _, missing := errors.AsType[*types.NotFound](err); missing && slices.Contains(optional, name) {
			continue
		} else if err != nil {
			return "", fmt.Errorf("looking at %s/%s: %w", configBase, name, err)
		}
		_, _ = fmt.Fprintln(sum, aws.ToTime(head.LastModified).Unix(), aws.ToString(head.ETag), aws.ToString(head.VersionId))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:12]), nil
}
