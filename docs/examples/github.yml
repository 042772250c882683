# Save as .github/workflows/issuer.yml. PR_TOKEN is a token that may push and open pull requests:
# one opened with GITHUB_TOKEN starts no workflow.
name: issuer
on:
  pull_request:
    paths: [cluster.yaml]
  push:
    branches: [main]
    paths: [cluster.yaml]
  schedule:
  - cron: "17 * * * *"
  workflow_dispatch:
permissions:
  contents: read
env:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://example-state
  ISSUER_MIGRATE_DISCOVERY_STORE: s3://example-oidc/prod
  ISSUER_MIGRATE_BUCKET_REGION: eu-central-1
  ISSUER_MIGRATE_WAIVER_FILE: waivers.yaml # may be empty
  PUBLISH_FLAGS: --create-bucket
  REFRESH_FLAGS: --needed
jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    permissions:
      contents: read
      pull-requests: write
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 2 # the merge commit, and the base as its first parent
    - env:
        GH_TOKEN: ${{ github.token }}
        NUMBER: ${{ github.event.number }}
      run: |
        git show HEAD^:cluster.yaml >base.yaml
        status=0
        issuer-migrate guard --base base.yaml -f cluster.yaml --waive holders.unproven -o markdown >guard.md || status=$?
        if [ -s guard.md ]; then gh pr comment "$NUMBER" --body-file guard.md; fi
        exit "$status"

  roll-out:
    if: github.event_name == 'push'
    runs-on: self-hosted
    concurrency: kops-roll-out
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0
    - env:
        BEFORE: ${{ github.event.before }}
      run: |
        kops export kubeconfig --admin=4h
        git show "$BEFORE:cluster.yaml" >base.yaml
        deploy/publish-reviewed.sh base.yaml cluster.yaml
        deploy/roll-out.sh cluster.yaml

  propose:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: self-hosted
    concurrency: kops-propose
    steps:
    - uses: actions/checkout@v4
      with:
        token: ${{ secrets.PR_TOKEN }}
    - env:
        GH_TOKEN: ${{ secrets.PR_TOKEN }}
      run: |
        if git ls-remote --exit-code origin issuer-migrate; then exit 0; fi # it awaits review
        kops export kubeconfig --admin=4h
        status=0
        deploy/propose.sh cluster.yaml >proposal.md || status=$?
        cat proposal.md
        if [ "$status" != 0 ] || git diff --quiet; then exit "$status"; fi
        git switch -c issuer-migrate
        git -c user.name=issuer-migrate -c user.email=ci@example.com commit -aF proposal.md
        git push origin issuer-migrate
        gh pr create --title "$(head -1 proposal.md)" --body "$(tail -n +3 proposal.md)"
