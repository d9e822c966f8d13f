# The topics of the default settings. Deleting a KafkaTopic deletes its records.
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.events
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '-1'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '86400000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.presence
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '86400000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '86400000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.outcomes
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '604800000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '86400000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.changes
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '604800000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '86400000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.live
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '3600000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '3600000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.dead-letters
spec:
  partitions: 1
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '2592000000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '86400000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.control
spec:
  partitions: 1
  replicas: 3
  config:
    cleanup.policy: compact
    segment.bytes: '1048576'
    max.compaction.lag.ms: '86400000'
    delete.retention.ms: '3600000'
    max.message.bytes: '8388608'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.mirror
spec:
  partitions: 1
  replicas: 3
  config:
    cleanup.policy: compact
    segment.bytes: '1048576'
    max.compaction.lag.ms: '86400000'
    delete.retention.ms: '3600000'
    max.message.bytes: '8388608'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.g1.inbox
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '604800000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '86400000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.g1.deliveries
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: delete
    retention.ms: '3600000'
    retention.bytes: '-1'
    message.timestamp.type: LogAppendTime
    max.message.bytes: '8388608'
    segment.ms: '3600000'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.g1.router-changelog
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: compact
    segment.bytes: '67108864'
    max.compaction.lag.ms: '86400000'
    delete.retention.ms: '3600000'
    max.message.bytes: '8388608'
    min.insync.replicas: '2'
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: tocsin.g1.recipient-changelog
spec:
  partitions: 8
  replicas: 3
  config:
    cleanup.policy: compact
    segment.bytes: '67108864'
    max.compaction.lag.ms: '86400000'
    delete.retention.ms: '3600000'
    max.message.bytes: '8388608'
    min.insync.replicas: '2'
