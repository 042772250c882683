# Save as .gitlab-ci.yml, and add an hourly schedule. PUSH_TOKEN is a protected project access token
# with the scopes api and write_repository, and COMMENT_TOKEN one that may comment. If a roll-out
# fails, merge the fix and start a new pipeline on the default branch by hand.
default:
  image: registry.example.com/platform/kops-tools # with bash, curl, git, jq, kops and issuer-migrate
variables:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://example-state
  ISSUER_MIGRATE_DISCOVERY_STORE: s3://example-oidc/prod
  ISSUER_MIGRATE_WAIVER_FILE: waivers.yaml # may be empty
  PUBLISH_FLAGS: --create-bucket
  MERGE_REQUESTS: $CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests

review:
  rules:
  - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    changes: [cluster.yaml]
  variables: {GIT_DEPTH: "0"}
  script:
  # The first is set only if the pipeline runs on the merged result.
  - git show "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}:cluster.yaml" >base.yaml
  - issuer-migrate guard --base base.yaml -f cluster.yaml --waive holders.unproven -o markdown >guard.md || true
  - |
    curl --fail --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@guard.md "$MERGE_REQUESTS/$CI_MERGE_REQUEST_IID/notes"
  - issuer-migrate guard --base base.yaml -f cluster.yaml --waive holders.unproven -o junit >guard.xml
  artifacts:
    when: always
    reports: {junit: guard.xml}

roll-out:
  rules:
  - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push"
    changes: [cluster.yaml]
  - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "web"
  resource_group: kops-roll-out
  timeout: 4h
  script:
  - kops export kubeconfig --admin=4h
  - kops get cluster -o yaml >base.yaml
  - deploy/publish-reviewed.sh base.yaml cluster.yaml
  - deploy/roll-out.sh cluster.yaml

propose:
  rules:
  - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: kops-propose
  script:
  - |
    set -o pipefail
    branch=issuer-migrate-proposal
    open=$(curl --fail --header "PRIVATE-TOKEN: $PUSH_TOKEN" "$MERGE_REQUESTS?state=opened&source_branch=$branch")
    if jq -e 'any(.source_project_id == .project_id)' <<<"$open"; then exit 0; fi # it awaits review
    kops export kubeconfig --admin=4h
    deploy/propose.sh cluster.yaml | tee proposal.md
    if git diff --quiet; then exit 0; fi
    git -c user.name=issuer-migrate -c user.email=ci@example.com commit -aF proposal.md
    git push --force "https://ci:$PUSH_TOKEN@$CI_SERVER_HOST/$CI_PROJECT_PATH.git" "HEAD:refs/heads/$branch"
    curl --fail --header "PRIVATE-TOKEN: $PUSH_TOKEN" "$MERGE_REQUESTS" --data "source_branch=$branch&target_branch=$CI_DEFAULT_BRANCH" \
      --data-urlencode "title=$(head -1 proposal.md)" --data-urlencode "description=$(tail -n +3 proposal.md)"
