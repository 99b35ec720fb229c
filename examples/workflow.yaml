# yaml-language-server: $schema=../docs/allotment.schema.json
workflows:
  - name: release
    jobs:
      - name: poster
        task: media.thumbnail
        args: [feature.mov]
        shared: {key: feature-poster, fresh_for: 10m}   # Later runs reuse it for ten minutes.

      - name: encode                                    # A nested workflow.
        jobs:
          - {name: small, task: media.transcode, args: [feature.mov, 480]}
          - {name: large, task: media.transcode, args: [feature.mov, 1080]}

      - name: sign-off                                  # allot approve release
        approval: true
        timeout: 1h
        after: [poster, encode]

      - name: publish
        task: media.publish
        args: [[feature.jpg, feature-480p.mp4, feature-1080p.mp4], films]
        after: sign-off

      - name: shelve                                    # allot deny release
        command: [echo, not published]
        after: {job: sign-off, when: failure}
