cases:
  vulnerabilities:
    - name: a critical vulnerability denies
      time: 2027-03-10
      request: &run {image: registry.example/team/app:1, command: [ls]}
      attestations:
        - type: &vuln https://cosign.sigstore.dev/attestation/vuln/v1
          predicate:
            invocation: {parameters: null, uri: "", event_id: "", builder.id: ""}
            scanner:
              uri: pkg:github/aquasecurity/trivy@0.62.1
              version: 0.62.1
              db: {uri: "", version: ""}
              result:
                SchemaVersion: 2
                ArtifactName: registry.example/team/app:1
                ArtifactType: container_image
                Results:
                  - Target: registry.example/team/app:1 (debian 13.1)
                    Class: os-pkgs
                    Type: debian
                    Vulnerabilities:
                      - {VulnerabilityID: CVE-2027-0001, PkgName: libexample, InstalledVersion: 1.0-1, FixedVersion: 1.0-2, Severity: CRITICAL}
            metadata: {scanStartedOn: "2027-03-09T08:00:00Z", scanFinishedOn: "2027-03-09T08:00:04Z"}
      expect: {rules: [site.vulnerabilities]}

    - name: a clean scan allows
      time: 2027-03-10
      request: *run
      attestations: &clean
        - type: *vuln
          time: 2027-03-09
          predicate: {scanner: {result: {SchemaVersion: 2}}}
      expect: {allow: true}

    - name: a sandbox is refused once its scan is old
      time: 2027-03-20
      action: exec
      sandbox: {image: registry.example/team/app:1}
      request: {command: [ls]}
      attestations: *clean
      expect: {rules: [site.vulnerabilities]}

    - name: a report in another format is no scan
      time: 2027-03-10
      request: *run
      attestations:
        - {type: *vuln, time: 2027-03-09, predicate: {scanner: {result: {matches: []}}}}
      expect: {rules: [site.vulnerabilities]}

    - name: the pool's own image needs no scan
      action: warm
      expect: {allow: true}
