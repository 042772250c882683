package oidc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/internal/sleep"
)

// lockKey is the object by which runs for different clusters take turns at one bucket's policy.
// S3 has a conditional put for objects and none for a policy, so without it each could undo another's edit.
const lockKey = ".issuer-migrate.lock"

// editPolicy replaces the bucket's policy with an edit of it as it is this moment, and
// returns once S3 shows the result. An edit that changes nothing is not written.
func (b bucket) editPolicy(ctx context.Context, edit func(awspolicy.Policy) awspolicy.Policy) error {
	unlock, err := b.lockPolicy(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	look := func() (edited awspolicy.Policy, done bool, err error) {
		policy, err := b.policy(ctx)
		edited = edit(policy)
		return edited, err != nil || edited.String() == policy.String(), err
	}
	edited, done, err := look()
	if done {
		return err
	}
	if err := b.setPolicy(ctx, edited); err != nil {
		return err
	}
	if !b.await(ctx, "S3 to show the policy", func() bool { _, done, err = look(); return done }) {
		return errors.New("S3 doesn't show the change; something else may be writing the bucket's policy")
	}
	return err
}

func (b bucket) setPolicy(ctx context.Context, policy awspolicy.Policy) error {
	if len(policy.Statements) == 0 {
		_, err := b.DeleteBucketPolicy(ctx, &s3.DeleteBucketPolicyInput{Bucket: b.name})
		return b.failed("s3:DeleteBucketPolicy", err)
	}
	_, err := b.PutBucketPolicy(ctx, &s3.PutBucketPolicyInput{Bucket: b.name, Policy: aws.String(policy.String())})
	return b.failed("s3:PutBucketPolicy", err)
}

// lockPolicy waits for its turn. A lock that stays the same for longer than an edit can take
// is that of a run that died, and is taken over. Without leave to write the lock, it goes on without.
func (b bucket) lockPolicy(ctx context.Context) (unlock func(), err error) {
	mine, lease := rand.Text(), 2*b.timeout
	var held object
	var since time.Time
	for {
		input := &s3.PutObjectInput{Bucket: b.name, Key: aws.String(lockKey), Body: strings.NewReader(mine), IfNoneMatch: aws.String("*")}
		if held.exists && time.Since(since) >= lease {
			input.IfNoneMatch, input.IfMatch = nil, held.etag
		}
		put, err := b.PutObject(ctx, input)
		switch {
		case err == nil:
			return func() { b.unlockPolicy(ctx, put.ETag) }, nil
		case isDenied(err):
			b.progress(fmt.Sprintf("s3://%s/%s may not be written, so see that no other run edits the bucket's policy now", *b.name, lockKey))
			return func() {}, nil
		case !hasCode(err, "PreconditionFailed", "NoSuchKey"):
			return nil, failed("s3:PutObject", *b.name+"/"+lockKey, err)
		}
		now, err := b.object(ctx, lockKey)
		switch {
		case err != nil:
			return nil, err
		case string(now.data) == mine: // the answer to an earlier attempt was lost
			return func() { b.unlockPolicy(ctx, now.etag) }, nil
		case since.IsZero():
			b.progress("waiting for another run to finish with the policy of bucket " + *b.name)
		}
		if since.IsZero() || aws.ToString(now.etag) != aws.ToString(held.etag) {
			held, since = now, time.Now()
		}
		if err := sleep.For(ctx, max(min(b.timeout/100, time.Second), shortestPause)); err != nil {
			return nil, err
		}
	}
}

func (b bucket) unlockPolicy(ctx context.Context, etag *string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectLimit)
	defer cancel()
	// If this fails, the next run takes the lock over.
	_, _ = b.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: aws.String(lockKey), IfMatch: etag})
}
