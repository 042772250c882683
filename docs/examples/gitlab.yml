# Save as .gitlab-ci.yml, and add an hourly schedule. PUSH_TOKEN is a project access token that may
# write to the repository, and COMMENT_TOKEN one that may comment. GitLab takes a merge request's
# title and text from its one commit.
default:
  image: registry.example.com/platform/kops-tools # with bash, curl, git, jq, kops and issuer-migrate
variables:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://example-state
  ISSUER_MIGRATE_DISCOVERY_STORE: s3://example-oidc/prod
  ISSUER_MIGRATE_BUCKET_REGION: eu-central-1
  ISSUER_MIGRATE_WAIVER_FILE: waivers.yaml # may be empty
  PUBLISH_FLAGS: --create-bucket
  REFRESH_FLAGS: --needed

review:
  rules:
  - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    changes: [cluster.yaml]
  script:
  - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
  - git show FETCH_HEAD:cluster.yaml >base.yaml
  - issuer-migrate guard --base base.yaml -f cluster.yaml --waive holders.unproven -o markdown >guard.md || true
  - |
    curl --fail --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@guard.md \
      "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
  - issuer-migrate guard --base base.yaml -f cluster.yaml --waive holders.unproven -o junit >guard.xml
  artifacts:
    when: always
    reports:
      junit: guard.xml

roll-out:
  rules:
  - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    changes: [cluster.yaml]
  resource_group: kops
  timeout: 4h
  script:
  - kops export kubeconfig --admin=4h
  - git show "$CI_COMMIT_BEFORE_SHA:cluster.yaml" >base.yaml
  - deploy/publish-reviewed.sh base.yaml cluster.yaml
  - deploy/roll-out.sh cluster.yaml

propose:
  rules:
  - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
  - |
    if git ls-remote --exit-code origin issuer-migrate; then exit 0; fi # it awaits review
    kops export kubeconfig --admin=4h
    status=0
    deploy/propose.sh cluster.yaml >proposal.md || status=$?
    cat proposal.md
    if [ "$status" != 0 ] || git diff --quiet; then exit "$status"; fi
    git -c user.name=issuer-migrate -c user.email=ci@example.com commit -aF proposal.md
    git push -o merge_request.create -o merge_request.remove_source_branch \
      "https://ci:$PUSH_TOKEN@$CI_SERVER_HOST/$CI_PROJECT_PATH.git" HEAD:refs/heads/issuer-migrate
