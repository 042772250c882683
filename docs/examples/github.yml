# Save as .github/workflows/issuer.yml. PR_TOKEN is a token that may push and open pull requests:
# one opened with GITHUB_TOKEN starts no workflow. If a roll-out fails, merge the fix and start
# roll-out with "Run workflow".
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
    inputs:
      job: {type: choice, options: [propose, roll-out]}
permissions:
  contents: read
env:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://example-state
  ISSUER_MIGRATE_DISCOVERY_STORE: s3://example-oidc/prod
  ISSUER_MIGRATE_WAIVER_FILE: waivers.yaml # may be empty
  PUBLISH_FLAGS: --create-bucket
jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    permissions: {contents: read, pull-requests: write}
    steps:
    - uses: actions/checkout@v4
      with: {fetch-depth: 2} # the merge commit, and the base as its first parent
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
    if: github.event_name == 'push' || inputs.job == 'roll-out'
    runs-on: self-hosted
    concurrency: kops-roll-out
    steps:
    - uses: actions/checkout@v4
      with: {ref: main} # not the commit of an old run, nor a branch that nobody has reviewed
    - run: |
        kops export kubeconfig --admin=4h
        kops get cluster -o yaml >base.yaml
        deploy/publish-reviewed.sh base.yaml cluster.yaml
        deploy/roll-out.sh cluster.yaml

  propose:
    if: github.event_name == 'schedule' || inputs.job == 'propose'
    runs-on: self-hosted
    concurrency: kops-propose
    steps:
    - uses: actions/checkout@v4
      with:
        ref: main
        token: ${{ secrets.PR_TOKEN }}
    - env:
        GH_TOKEN: ${{ secrets.PR_TOKEN }}
      run: |
        branch=issuer-migrate-proposal
        open=$(gh pr list --head "$branch" --json isCrossRepository)
        if jq -e 'any(.isCrossRepository | not)' <<<"$open"; then exit 0; fi # it awaits review
        kops export kubeconfig --admin=4h
        deploy/propose.sh cluster.yaml | tee proposal.md
        if git diff --quiet; then exit 0; fi
        git -c user.name=issuer-migrate -c user.email=ci@example.com commit -aF proposal.md
        git push --force origin "HEAD:refs/heads/$branch"
        gh pr create --head "$branch" --title "$(head -1 proposal.md)" --body "$(tail -n +3 proposal.md)"
      shell: bash # sets pipefail
