# Save as .github/workflows/clusters.yml. It asks each cluster for its status, and puts
# them in one table. The jobs of github.yml take the same matrix, with a manifest for each.
name: clusters
on:
  schedule:
  - cron: "7 6 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  status:
    runs-on: self-hosted
    strategy:
      fail-fast: false
      matrix:
        include:
        - {cluster: staging.example.com, state: s3://example-staging-state}
        - {cluster: prod.example.com, state: s3://example-state}
    env:
      KOPS_CLUSTER_NAME: ${{ matrix.cluster }}
      KOPS_STATE_STORE: ${{ matrix.state }}
    steps:
    - run: |
        export KUBECONFIG=$RUNNER_TEMP/kubeconfig # jobs may share a machine
        file=$KOPS_CLUSTER_NAME.json
        # A cluster that can't be asked still gets its row.
        { kops export kubeconfig --admin=1h && issuer-migrate status -o json >"$file"; } ||
          jq -n '{cluster: env.KOPS_CLUSTER_NAME, stage: "unknown", safe: false}' >"$file"
        jq -e .safe "$file"
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.cluster }}
        path: ${{ matrix.cluster }}.json

  table:
    if: ${{ !cancelled() }}
    needs: status
    runs-on: self-hosted
    steps:
    - uses: actions/download-artifact@v4
      with:
        path: ${{ runner.temp }}/status
        merge-multiple: true
    - run: |
        cd "$RUNNER_TEMP/status"
        jq -rn '["cluster", "stage", "safe", "signs with"], ["-", "-", "-", "-"], (inputs | [.cluster, .stage, .safe, ([.servers[]?.issuers[0] // empty] | unique | join(" "))]) | "| " + join(" | ") + " |"' ./*.json >>"$GITHUB_STEP_SUMMARY"
