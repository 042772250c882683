<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="9" failures="5" errors="2" skipped="1">
  <testsuite name="issuer-migrate verify" tests="9" failures="5" errors="2" skipped="1">
    <testcase classname="issuer-migrate" name="cluster.health">
      <system-out>pass: 5 nodes are Ready</system-out>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.secrets ci/deploy">
      <skipped message="waived: Secret ci/deploy has an old token">CHG-12: it is not used</skipped>
    </testcase>
    <testcase classname="issuer-migrate" name="roles.trust web">
      <failure message="role web trusts only the old issuer" type="fail">role web trusts only the old issuer&#xA;Add this statement, or run `issuer-migrate publish --allow-role-edits --yes` to have it added:&#xA;{&#xA;  &#34;Effect&#34;: &#34;Allow&#34;&#xA;}</failure>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.nodes i-1">
      <error message="node i-1 is NotReady" type="unknown">node i-1 is NotReady&#xA;Repair the node.</error>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.nodes i-2">
      <error message="node i-2 is NotReady" type="unknown">node i-2 is NotReady&#xA;Repair the node.</error>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.pods shop/web-0">
      <failure message="pod shop/web-0 predates the switch (until 2030-01-02T12:00:00Z)" type="waiting">pod shop/web-0 predates the switch (until 2030-01-02T12:00:00Z)&#xA;Wait, or run `issuer-migrate refresh --yes`.</failure>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.pods shop/web-1">
      <failure message="pod shop/web-1 predates the switch (until 2030-01-02T13:00:00Z)" type="waiting">pod shop/web-1 predates the switch (until 2030-01-02T13:00:00Z)&#xA;Wait, or run `issuer-migrate refresh --yes`.</failure>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.pods shop/web-2">
      <failure message="pod shop/web-2 predates the switch (until 2030-01-02T14:00:00Z)" type="waiting">pod shop/web-2 predates the switch (until 2030-01-02T14:00:00Z)&#xA;Wait, or run `issuer-migrate refresh --yes`.</failure>
    </testcase>
    <testcase classname="issuer-migrate" name="holders.pods shop/web-3">
      <failure message="pod shop/web-3 predates the switch (until 2030-01-02T15:00:00Z)" type="waiting">pod shop/web-3 predates the switch (until 2030-01-02T15:00:00Z)&#xA;Wait, or run `issuer-migrate refresh --yes`.</failure>
    </testcase>
    <system-out>Blocked.&#xA;STS was not tried.</system-out>
  </testsuite>
</testsuites>
