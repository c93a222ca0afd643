# An export of Icebin's setup, for: icebin setup apply
# This is not a backup: it has no deletions, holds, tokens or audit log.
format: 1
policies:
  - name: default
    retain: 36525d
  - name: personal
    namespace: [crm]
    match: "user_*"
    erase-within: 54788d
  - name: books
    namespace: [finance]
    minimum: 36525d
    locked: true
  - name: scratch
    namespace: [scratch]
    retain: 0s
    files: always
bindings:
  - group: finance-audit
    role: auditor
    namespace: [finance]
# End of the export. Without this line it counts as cut off.
