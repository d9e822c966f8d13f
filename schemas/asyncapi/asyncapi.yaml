# Generated from the models by `python -m schemas.generate`. Do not edit.
asyncapi: 3.0.0
info:
  title: Tocsin
  version: '1'
  description: 'An event-sourced push-notification engine. Operations are Tocsin''s own: an application
    sends what Tocsin receives. Topic names, partition counts and retention are the defaults of `kafka.prefix`,
    `kafka.partitions` and `kafka.retention`. Read with `isolation.level=read_committed`, and ignore members
    that you do not know.'
  license:
    name: Apache-2.0
defaultContentType: application/json
servers:
  kafka:
    host: 127.0.0.1:9092
    protocol: kafka
  serve:
    host: 127.0.0.1:8080
    protocol: ws
    description: '`tocsin serve`'
channels:
  events:
    address: tocsin.events
    description: The log. A workspace's events apply in the order of its partition.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      user.upserted:
        $ref: '#/components/messages/user.upserted'
      user.erased:
        $ref: '#/components/messages/user.erased'
      workspace.updated:
        $ref: '#/components/messages/workspace.updated'
      group.members_added:
        $ref: '#/components/messages/group.members_added'
      group.members_removed:
        $ref: '#/components/messages/group.members_removed'
      channel.upserted:
        $ref: '#/components/messages/channel.upserted'
      channel.deleted:
        $ref: '#/components/messages/channel.deleted'
      access.granted:
        $ref: '#/components/messages/access.granted'
      access.revoked:
        $ref: '#/components/messages/access.revoked'
      access.expiring:
        $ref: '#/components/messages/access.expiring'
      message.created:
        $ref: '#/components/messages/message.created'
      message.updated:
        $ref: '#/components/messages/message.updated'
      message.deleted:
        $ref: '#/components/messages/message.deleted'
      thread.moved:
        $ref: '#/components/messages/thread.moved'
      thread.updated:
        $ref: '#/components/messages/thread.updated'
      run.state_changed:
        $ref: '#/components/messages/run.state_changed'
      read_state.updated:
        $ref: '#/components/messages/read_state.updated'
      todo.created:
        $ref: '#/components/messages/todo.created'
      todo.resolved:
        $ref: '#/components/messages/todo.resolved'
      notification.requested:
        $ref: '#/components/messages/notification.requested'
      notification.cancelled:
        $ref: '#/components/messages/notification.cancelled'
      notification.answered:
        $ref: '#/components/messages/notification.answered'
      question.planned:
        $ref: '#/components/messages/question.planned'
      feed.updated:
        $ref: '#/components/messages/feed.updated'
      notification_pref.updated:
        $ref: '#/components/messages/notification_pref.updated'
      quiet_hours.updated:
        $ref: '#/components/messages/quiet_hours.updated'
      settings.updated:
        $ref: '#/components/messages/settings.updated'
      device.pending:
        $ref: '#/components/messages/device.pending'
      device.activated:
        $ref: '#/components/messages/device.activated'
      device.revoked:
        $ref: '#/components/messages/device.revoked'
      registration.upserted:
        $ref: '#/components/messages/registration.upserted'
      registration.removed:
        $ref: '#/components/messages/registration.removed'
      registration.disabled:
        $ref: '#/components/messages/registration.disabled'
      registration.unsubscribed:
        $ref: '#/components/messages/registration.unsubscribed'
      presence.updated:
        $ref: '#/components/messages/presence.updated'
      notification.acknowledged:
        $ref: '#/components/messages/notification.acknowledged'
      rollout.updated:
        $ref: '#/components/messages/rollout.updated'
      batch:
        $ref: '#/components/messages/batch'
      binary:
        $ref: '#/components/messages/binary'
      outbox:
        $ref: '#/components/messages/outbox'
    tags:
    - name: public
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: -1
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 86400000
        bindingVersion: 0.5.0
  presence:
    address: tocsin.presence
    description: A short-lived second input, for the frequent events about connections.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      presence.updated:
        $ref: '#/components/messages/presence.updated'
      notification.acknowledged:
        $ref: '#/components/messages/notification.acknowledged'
      presenceBatch:
        $ref: '#/components/messages/presenceBatch'
    tags:
    - name: public
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 86400000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 86400000
        bindingVersion: 0.5.0
  outcomes:
    address: tocsin.outcomes
    description: What became of each notification.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      outcomes:
        $ref: '#/components/messages/outcomes'
    tags:
    - name: public
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 86400000
        bindingVersion: 0.5.0
  changes:
    address: tocsin.changes
    description: Events that Tocsin itself causes, and devices' receipts, for the application.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      change.notification_pref.updated:
        $ref: '#/components/messages/change.notification_pref.updated'
      change.registration.disabled:
        $ref: '#/components/messages/change.registration.disabled'
      change.notification.acknowledged:
        $ref: '#/components/messages/change.notification.acknowledged'
      change.notification.answered:
        $ref: '#/components/messages/change.notification.answered'
      change.read_state.updated:
        $ref: '#/components/messages/change.read_state.updated'
    tags:
    - name: public
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 86400000
        bindingVersion: 0.5.0
  live:
    address: tocsin.live
    description: Notifications for connected devices, which a gateway delivers.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      liveRecords:
        $ref: '#/components/messages/liveRecords'
    tags:
    - name: public
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 3600000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 3600000
        bindingVersion: 0.5.0
  dead-letters:
    address: tocsin.dead-letters
    description: Events that could not be applied, with the field and the cause.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      deadLetter:
        $ref: '#/components/messages/deadLetter'
    tags:
    - name: public
    bindings:
      kafka:
        partitions: 1
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 2592000000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 86400000
        bindingVersion: 0.5.0
  control:
    address: tocsin.control
    description: Internal. Which generation serves, and each worker's report.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      internal:
        $ref: '#/components/messages/internal'
    tags:
    - name: internal
    bindings:
      kafka:
        partitions: 1
        topicConfiguration:
          cleanup.policy:
          - compact
          segment.bytes: 1048576
          max.compaction.lag.ms: 86400000
          delete.retention.ms: 3600000
          max.message.bytes: 8388608
        bindingVersion: 0.5.0
    x-internal: true
  mirror:
    address: tocsin.mirror
    description: Internal. The mirror's cursor for each database.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      internal:
        $ref: '#/components/messages/internal'
    tags:
    - name: internal
    bindings:
      kafka:
        partitions: 1
        topicConfiguration:
          cleanup.policy:
          - compact
          segment.bytes: 1048576
          max.compaction.lag.ms: 86400000
          delete.retention.ms: 3600000
          max.message.bytes: 8388608
        bindingVersion: 0.5.0
    x-internal: true
  inbox:
    address: tocsin.g{generation}.inbox
    description: Internal. From the router to the recipients, with ticks and the results of deliveries.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      internal:
        $ref: '#/components/messages/internal'
    tags:
    - name: internal
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 604800000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 86400000
        bindingVersion: 0.5.0
    x-internal: true
    parameters:
      generation:
        description: Each rebuild makes the next one.
        default: '1'
  deliveries:
    address: tocsin.g{generation}.deliveries
    description: Internal. From the recipients to the sinks.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      internal:
        $ref: '#/components/messages/internal'
    tags:
    - name: internal
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - delete
          retention.ms: 3600000
          retention.bytes: -1
          message.timestamp.type: LogAppendTime
          max.message.bytes: 8388608
          segment.ms: 3600000
        bindingVersion: 0.5.0
    x-internal: true
    parameters:
      generation:
        description: Each rebuild makes the next one.
        default: '1'
  router-changelog:
    address: tocsin.g{generation}.router-changelog
    description: Internal. The router's state.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      internal:
        $ref: '#/components/messages/internal'
    tags:
    - name: internal
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - compact
          segment.bytes: 67108864
          max.compaction.lag.ms: 86400000
          delete.retention.ms: 3600000
          max.message.bytes: 8388608
        bindingVersion: 0.5.0
    x-internal: true
    parameters:
      generation:
        description: Each rebuild makes the next one.
        default: '1'
  recipient-changelog:
    address: tocsin.g{generation}.recipient-changelog
    description: Internal. The recipients' state.
    servers:
    - $ref: '#/servers/kafka'
    messages:
      internal:
        $ref: '#/components/messages/internal'
    tags:
    - name: internal
    bindings:
      kafka:
        partitions: 8
        topicConfiguration:
          cleanup.policy:
          - compact
          segment.bytes: 67108864
          max.compaction.lag.ms: 86400000
          delete.retention.ms: 3600000
          max.message.bytes: 8388608
        bindingVersion: 0.5.0
    x-internal: true
    parameters:
      generation:
        description: Each rebuild makes the next one.
        default: '1'
  socket:
    address: /v1/live
    description: 'A device''s connection: a JSON object in each frame. Close codes: 1000 normal, 1001
      going_away, 1009 frame_too_large, 1011 internal_error, 1013 unavailable, 4400 protocol, 4401 unauthenticated,
      4403 access_ended, 4408 timed_out, 4409 replaced, 4429 too_many.'
    servers:
    - $ref: '#/servers/serve'
    messages:
      frame.authenticate:
        $ref: '#/components/messages/frame.authenticate'
      frame.renew:
        $ref: '#/components/messages/frame.renew'
      frame.ready:
        $ref: '#/components/messages/frame.ready'
      frame.focus:
        $ref: '#/components/messages/frame.focus'
      frame.idle:
        $ref: '#/components/messages/frame.idle'
      frame.read:
        $ref: '#/components/messages/frame.read'
      frame.ack:
        $ref: '#/components/messages/frame.ack'
      frame.ping:
        $ref: '#/components/messages/frame.ping'
      frame.authenticated:
        $ref: '#/components/messages/frame.authenticated'
      frame.renewed:
        $ref: '#/components/messages/frame.renewed'
      frame.notification.created:
        $ref: '#/components/messages/frame.notification.created'
      frame.badge.updated:
        $ref: '#/components/messages/frame.badge.updated'
      frame.feed.updated:
        $ref: '#/components/messages/frame.feed.updated'
      frame.feed.counted:
        $ref: '#/components/messages/frame.feed.counted'
      frame.preferences.updated:
        $ref: '#/components/messages/frame.preferences.updated'
      frame.pong:
        $ref: '#/components/messages/frame.pong'
      frame.error:
        $ref: '#/components/messages/frame.error'
    tags:
    - name: public
    bindings:
      ws:
        method: GET
        bindingVersion: 0.1.0
operations:
  receiveEvents:
    action: receive
    channel:
      $ref: '#/channels/events'
    messages:
    - $ref: '#/channels/events/messages/user.upserted'
    - $ref: '#/channels/events/messages/user.erased'
    - $ref: '#/channels/events/messages/workspace.updated'
    - $ref: '#/channels/events/messages/group.members_added'
    - $ref: '#/channels/events/messages/group.members_removed'
    - $ref: '#/channels/events/messages/channel.upserted'
    - $ref: '#/channels/events/messages/channel.deleted'
    - $ref: '#/channels/events/messages/access.granted'
    - $ref: '#/channels/events/messages/access.revoked'
    - $ref: '#/channels/events/messages/access.expiring'
    - $ref: '#/channels/events/messages/message.created'
    - $ref: '#/channels/events/messages/message.updated'
    - $ref: '#/channels/events/messages/message.deleted'
    - $ref: '#/channels/events/messages/thread.moved'
    - $ref: '#/channels/events/messages/thread.updated'
    - $ref: '#/channels/events/messages/run.state_changed'
    - $ref: '#/channels/events/messages/read_state.updated'
    - $ref: '#/channels/events/messages/todo.created'
    - $ref: '#/channels/events/messages/todo.resolved'
    - $ref: '#/channels/events/messages/notification.requested'
    - $ref: '#/channels/events/messages/notification.cancelled'
    - $ref: '#/channels/events/messages/notification.answered'
    - $ref: '#/channels/events/messages/question.planned'
    - $ref: '#/channels/events/messages/feed.updated'
    - $ref: '#/channels/events/messages/notification_pref.updated'
    - $ref: '#/channels/events/messages/quiet_hours.updated'
    - $ref: '#/channels/events/messages/settings.updated'
    - $ref: '#/channels/events/messages/device.pending'
    - $ref: '#/channels/events/messages/device.activated'
    - $ref: '#/channels/events/messages/device.revoked'
    - $ref: '#/channels/events/messages/registration.upserted'
    - $ref: '#/channels/events/messages/registration.removed'
    - $ref: '#/channels/events/messages/registration.disabled'
    - $ref: '#/channels/events/messages/registration.unsubscribed'
    - $ref: '#/channels/events/messages/presence.updated'
    - $ref: '#/channels/events/messages/notification.acknowledged'
    - $ref: '#/channels/events/messages/rollout.updated'
    - $ref: '#/channels/events/messages/batch'
    - $ref: '#/channels/events/messages/binary'
    - $ref: '#/channels/events/messages/outbox'
  receivePresence:
    action: receive
    channel:
      $ref: '#/channels/presence'
    messages:
    - $ref: '#/channels/presence/messages/presence.updated'
    - $ref: '#/channels/presence/messages/notification.acknowledged'
    - $ref: '#/channels/presence/messages/presenceBatch'
  sendOutcomes:
    action: send
    channel:
      $ref: '#/channels/outcomes'
    messages:
    - $ref: '#/channels/outcomes/messages/outcomes'
  sendChanges:
    action: send
    channel:
      $ref: '#/channels/changes'
    messages:
    - $ref: '#/channels/changes/messages/change.notification_pref.updated'
    - $ref: '#/channels/changes/messages/change.registration.disabled'
    - $ref: '#/channels/changes/messages/change.notification.acknowledged'
    - $ref: '#/channels/changes/messages/change.notification.answered'
    - $ref: '#/channels/changes/messages/change.read_state.updated'
  sendLive:
    action: send
    channel:
      $ref: '#/channels/live'
    messages:
    - $ref: '#/channels/live/messages/liveRecords'
  sendDeadLetters:
    action: send
    channel:
      $ref: '#/channels/dead-letters'
    messages:
    - $ref: '#/channels/dead-letters/messages/deadLetter'
  receiveFrames:
    action: receive
    channel:
      $ref: '#/channels/socket'
    messages:
    - $ref: '#/channels/socket/messages/frame.authenticate'
    - $ref: '#/channels/socket/messages/frame.renew'
    - $ref: '#/channels/socket/messages/frame.ready'
    - $ref: '#/channels/socket/messages/frame.focus'
    - $ref: '#/channels/socket/messages/frame.idle'
    - $ref: '#/channels/socket/messages/frame.read'
    - $ref: '#/channels/socket/messages/frame.ack'
    - $ref: '#/channels/socket/messages/frame.ping'
  sendFrames:
    action: send
    channel:
      $ref: '#/channels/socket'
    messages:
    - $ref: '#/channels/socket/messages/frame.authenticated'
    - $ref: '#/channels/socket/messages/frame.renewed'
    - $ref: '#/channels/socket/messages/frame.notification.created'
    - $ref: '#/channels/socket/messages/frame.badge.updated'
    - $ref: '#/channels/socket/messages/frame.feed.updated'
    - $ref: '#/channels/socket/messages/frame.feed.counted'
    - $ref: '#/channels/socket/messages/frame.preferences.updated'
    - $ref: '#/channels/socket/messages/frame.pong'
    - $ref: '#/channels/socket/messages/frame.error'
components:
  messages:
    user.upserted:
      name: user.upserted
      summary: Declares or changes a person. A field that is left out keeps its value. Until an event
        says otherwise, anybody is an active human in UTC who owns no workspace. `locale` is a BCP 47
        tag, or empty for the default language.
      payload:
        $ref: '#/components/schemas/UserUpsertedEvent'
      examples:
      - payload:
          id: e1
          type: user.upserted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            time_zone: Europe/Berlin
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    user.erased:
      name: user.erased
      summary: Removes everything held about a person.
      payload:
        $ref: '#/components/schemas/UserErasedEvent'
      examples:
      - payload:
          id: e2
          type: user.erased
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    workspace.updated:
      name: workspace.updated
      summary: Sets the defaults of a workspace's people. A field that is left out keeps its value. The
        level `inherit` clears the workspace's own. `categories` replaces the whole map.
      payload:
        $ref: '#/components/schemas/WorkspaceUpdatedEvent'
      examples:
      - payload:
          id: e3
          type: workspace.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            default_level: all
            categories:
              billing:
                locked: true
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    group.members_added:
      name: group.members_added
      summary: Adds people to a group. Adding somebody again replaces their `expires_at`.
      payload:
        $ref: '#/components/schemas/GroupMembersAddedEvent'
      examples:
      - payload:
          id: e4
          type: group.members_added
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            group_id: on-call
            user_ids:
            - bob
            expires_at: '2026-03-09T09:00:00Z'
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    group.members_removed:
      name: group.members_removed
      summary: Removes people from a group.
      payload:
        $ref: '#/components/schemas/GroupMembersRemovedEvent'
      examples:
      - payload:
          id: e5
          type: group.members_removed
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            group_id: on-call
            user_ids:
            - bob
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    channel.upserted:
      name: channel.upserted
      summary: Declares or changes a channel. A field that is left out keeps its value. A new channel's
        `kind` is `channel` by default. `participants` is the whole list of a DM's people. An empty `space_id`
        takes the channel out of its space, and the level `inherit` clears the channel's own.
      payload:
        $ref: '#/components/schemas/ChannelUpsertedEvent'
      examples:
      - payload:
          id: e6
          type: channel.upserted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            channel_id: general
            kind: channel
            space_id: company
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    channel.deleted:
      name: channel.deleted
      summary: Deletes a channel with its grants, its threads and what people have stored for those.
      payload:
        $ref: '#/components/schemas/ChannelDeletedEvent'
      examples:
      - payload:
          id: e7
          type: channel.deleted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            channel_id: general
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    access.granted:
      name: access.granted
      summary: Lets people and groups read a workspace, a space or a channel. The last two need a `scope_id`.
        Granting again replaces the `expires_at`.
      payload:
        $ref: '#/components/schemas/AccessGrantedEvent'
      examples:
      - payload:
          id: e8
          type: access.granted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            scope: channel
            scope_id: general
            user_ids:
            - ann
            - bob
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    access.revoked:
      name: access.revoked
      summary: Takes a grant away.
      payload:
        $ref: '#/components/schemas/AccessRevokedEvent'
      examples:
      - payload:
          id: e9
          type: access.revoked
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            scope: channel
            scope_id: general
            user_ids:
            - ann
            - bob
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    access.expiring:
      name: access.expiring
      summary: Warns people that their access to `target_id` is about to end, with the kind `admin`.
      payload:
        $ref: '#/components/schemas/AccessExpiringEvent'
      examples:
      - payload:
          id: e10
          type: access.expiring
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_ids:
            - ann
            target_id: guest-pass-7
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    message.created:
      name: message.created
      summary: A message was written. Without a `thread_id` it is in the channel's main thread, whose
        ID is the channel's. `seq` is its position in the thread. That starts at 1, may have gaps, and
        is by default one more than the thread's highest.
      payload:
        $ref: '#/components/schemas/MessageCreatedEvent'
      examples:
      - payload:
          id: e11
          type: message.created
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            message_id: m1
            channel_id: general
            author_id: ann
            mentions:
            - bob
            preview:
              title: 'Ann in #general'
              body: Lunch?
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    message.updated:
      name: message.updated
      summary: A message was edited. Any of the three mention fields replaces all of its mentions. It
        has no effect once the message is not among its thread's newest 100. Tocsin finds a reply's thread
        without `thread_id`, and `channel_id` may be a moved thread's former channel.
      payload:
        $ref: '#/components/schemas/MessageUpdatedEvent'
      examples:
      - payload:
          id: e12
          type: message.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            message_id: m1
            channel_id: general
            mentions:
            - bob
            - cy
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    message.deleted:
      name: message.deleted
      summary: A message was deleted. Give its `seq` if it may not be among its thread's newest 100. A
        deletion may arrive before its message. The thread is found as for an edit.
      payload:
        $ref: '#/components/schemas/MessageDeletedEvent'
      examples:
      - payload:
          id: e13
          type: message.deleted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            message_id: m1
            channel_id: general
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    thread.moved:
      name: thread.moved
      summary: A thread moved to the channel `channel_id`, whose readers and levels now apply to it. A
        channel's main thread cannot move.
      payload:
        $ref: '#/components/schemas/ThreadMovedEvent'
      examples:
      - payload:
          id: e14
          type: thread.moved
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            thread_id: launch
            channel_id: marketing
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    thread.updated:
      name: thread.updated
      summary: Sets a thread's floor. No message at or below it is unread for anybody.
      payload:
        $ref: '#/components/schemas/ThreadUpdatedEvent'
      examples:
      - payload:
          id: e15
          type: thread.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            thread_id: general
            channel_id: general
            unread_floor_seq: 120
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    run.state_changed:
      name: run.state_changed
      summary: An agent's run changed its state. `triggered_by` is the person who started it, and need
        be given only once. In the state `waiting_input`, `actions` ask that person a question.
      payload:
        $ref: '#/components/schemas/RunStateChangedEvent'
      examples:
      - payload:
          id: e16
          type: run.state_changed
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            run_id: r1
            channel_id: general
            agent_id: reviewer
            triggered_by: bob
            state: waiting_input
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    read_state.updated:
      name: read_state.updated
      summary: A person read a thread, or marked it unread. Without `last_read_seq`, all of the thread
        is read. The position moves back only with `mark_unread`, by default to just below the newest
        message.
      payload:
        $ref: '#/components/schemas/ReadStateUpdatedEvent'
      examples:
      - payload:
          id: e17
          type: read_state.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            thread_id: general
            last_read_seq: 121
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    todo.created:
      name: todo.created
      summary: Opens a to-do, which counts in the badge until it is resolved. Its category is `todo` by
        default. With a `channel_id`, the person must be able to read that channel.
      payload:
        $ref: '#/components/schemas/TodoCreatedEvent'
      examples:
      - payload:
          id: e18
          type: todo.created
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            todo_id: t1
            user_id: bob
            preview:
              title: Approve the trip
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    todo.resolved:
      name: todo.resolved
      summary: Closes a to-do.
      payload:
        $ref: '#/components/schemas/TodoResolvedEvent'
      examples:
      - payload:
          id: e19
          type: todo.resolved
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            todo_id: t1
            user_id: bob
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    notification.requested:
      name: notification.requested
      summary: Sends a `custom` notification. It needs `user_ids`, `group_ids` or `audience`.
      payload:
        $ref: '#/components/schemas/NotificationRequestedEvent'
      examples:
      - payload:
          id: e20
          type: notification.requested
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_ids:
            - bob
            category: billing
            collapse_key: invoice:1042
            not_before: '2026-03-09T09:00:00Z'
            routes:
              desktop: mute
            urgency: low
            routing:
              invoice: 1042
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    notification.cancelled:
      name: notification.cancelled
      summary: Withdraws the requests of a `collapse_key`, or only one actor's, also from the phones.
      payload:
        $ref: '#/components/schemas/NotificationCancelledEvent'
      examples:
      - payload:
          id: e21
          type: notification.cancelled
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_ids:
            - bob
            collapse_key: invoice:1042
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    notification.answered:
      name: notification.answered
      summary: Answers a question, and needs either its `collapse_key` or its `run_id`. The first valid
        answer wins.
      payload:
        $ref: '#/components/schemas/NotificationAnsweredEvent'
      examples:
      - payload:
          id: e22
          type: notification.answered
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            collapse_key: deploy:17
            action_id: 'yes'
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    question.planned:
      name: question.planned
      summary: Tocsin appends this itself, to say when a question with a `local_time` reaches these people.
        They may answer from `not_before` on. It is needed only if the workspace's events may not tell
        their time zone, as with shared accounts. `request` is a hash that names the request.
      payload:
        $ref: '#/components/schemas/QuestionPlannedEvent'
      examples:
      - payload:
          id: e23
          type: question.planned
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            question_id: 5f0c2a9be1d04477
            request: 5f0c2a9be1d04477
            user_ids:
            - bob
            not_before: '2026-03-02T09:00:00Z'
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    feed.updated:
      name: feed.updated
      summary: Marks the entries of a person's feed that have these `keys`, or else all of them. An entry
        whose time is after `until` is left alone.
      payload:
        $ref: '#/components/schemas/FeedUpdatedEvent'
      examples:
      - payload:
          id: e24
          type: feed.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            state: read
            keys:
            - key:invoice:1042
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    notification_pref.updated:
      name: notification_pref.updated
      summary: Changes or deletes a preference for one thread, channel, space, category or author. It
        needs one of the optional fields. What it leaves out stays, except that a `level` alone ends a
        timed mute. `routes` is for a category, and `breaks_through` for a category or an author.
      payload:
        $ref: '#/components/schemas/NotificationPrefUpdatedEvent'
      examples:
      - payload:
          id: e25
          type: notification_pref.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            scope: thread
            scope_id: launch
            level: all
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    quiet_hours.updated:
      name: quiet_hours.updated
      summary: Replaces the whole list of a person's quiet hours.
      payload:
        $ref: '#/components/schemas/QuietHoursUpdatedEvent'
      examples:
      - payload:
          id: e26
          type: quiet_hours.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            rules:
            - start: '22:00'
              end: 07:00
              days:
              - sat
              - sun
              mode: hold
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    settings.updated:
      name: settings.updated
      summary: Changes a person's own settings. A field that is left out keeps its value. A `paused_until`
        in the past ends the pause.
      payload:
        $ref: '#/components/schemas/SettingsUpdatedEvent'
      examples:
      - payload:
          id: e27
          type: settings.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            default_level: all
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    device.pending:
      name: device.pending
      summary: A device awaits approval, and gets nothing until then. The person's other devices get a
        `security` notification.
      payload:
        $ref: '#/components/schemas/DevicePendingEvent'
      examples:
      - payload:
          id: e28
          type: device.pending
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            platform: ios
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    device.activated:
      name: device.activated
      summary: A device was approved.
      payload:
        $ref: '#/components/schemas/DeviceActivatedEvent'
      examples:
      - payload:
          id: e29
          type: device.activated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            platform: ios
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    device.revoked:
      name: device.revoked
      summary: A device is no longer trusted. It loses its registrations and its connection.
      payload:
        $ref: '#/components/schemas/DeviceRevokedEvent'
      examples:
      - payload:
          id: e30
          type: device.revoked
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            platform: ios
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    registration.upserted:
      name: registration.upserted
      summary: Registers or renews a place to which a person's notifications are sent. `provider` is `apns`,
        `fcm`, `webpush`, `expo`, `email`, `slack`, `webhook` or an installed plug-in. For `webpush`,
        the token is the subscription's endpoint and `keys` is required. For `email`, the token is the
        address. The mode `sealed` needs `keys.seal`.
      payload:
        $ref: '#/components/schemas/RegistrationUpsertedEvent'
      examples:
      - payload:
          id: e31
          type: registration.upserted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            platform: ios
            provider: apns
            token: 5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    registration.removed:
      name: registration.removed
      summary: A person logged out. Nothing happens if the token now belongs to another person, or to
        another device than the one that is named.
      payload:
        $ref: '#/components/schemas/RegistrationRemovedEvent'
      examples:
      - payload:
          id: e32
          type: registration.removed
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            provider: apns
            token: 5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    registration.disabled:
      name: registration.disabled
      summary: Tocsin appends this itself when a provider rejects a token or a mail bounces. That is how
        a rebuild knows of it. A token that was registered after `since` is left alone.
      payload:
        $ref: '#/components/schemas/RegistrationDisabledEvent'
      examples:
      - payload:
          id: e33
          type: registration.disabled
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            provider: apns
            token: 5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f
            reason: token_invalid
            since: '2026-03-02T09:00:00Z'
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    registration.unsubscribed:
      name: registration.unsubscribed
      summary: Stops the mail of a category. Without a category, it stops all mail except `security` and
        locked categories. `provider` must be `email`. Nothing happens unless the address is the person's.
      payload:
        $ref: '#/components/schemas/RegistrationUnsubscribedEvent'
      examples:
      - payload:
          id: e34
          type: registration.unsubscribed
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            provider: email
            token: bob@example.com
            category: billing
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    presence.updated:
      name: presence.updated
      summary: Reports the whole state of a device's connection. `focus` lists the threads that the person
        is looking at. `acks` says that the connection confirms each notification. A report is ignored
        if its `connected_at` is older than that of the connection which Tocsin knows.
      payload:
        $ref: '#/components/schemas/PresenceUpdatedEvent'
      examples:
      - payload:
          id: e35
          type: presence.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            platform: ios
            focus:
            - general
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    notification.acknowledged:
      name: notification.acknowledged
      summary: A device received a notification, or the person opened it there. It also confirms a live
        notification for a connection that declared `acks`.
      payload:
        $ref: '#/components/schemas/NotificationAcknowledgedEvent'
      examples:
      - payload:
          id: e36
          type: notification.acknowledged
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    rollout.updated:
      name: rollout.updated
      summary: Sets the share of a workspace's people who are notified. Those in `user_ids` are always
        notified. With 0 and no `user_ids`, nothing more is sent.
      payload:
        $ref: '#/components/schemas/RolloutUpdatedEvent'
      examples:
      - payload:
          id: e37
          type: rollout.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            percent: 10
            user_ids:
            - ann
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    batch:
      summary: Several events of one workspace, applied in order.
      payload:
        type: array
        items:
          $ref: '#/components/schemas/Event'
      examples:
      - payload:
        - id: e6
          type: channel.upserted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            channel_id: general
            kind: channel
            space_id: company
        - id: e11
          type: message.created
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            message_id: m1
            channel_id: general
            author_id: ann
            mentions:
            - bob
            preview:
              title: 'Ann in #general'
              body: Lunch?
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    binary:
      summary: 'A binary-mode CloudEvent: the envelope is in the headers, and the value is `data`.'
      payload:
        anyOf:
        - $ref: '#/components/schemas/UserUpserted'
        - $ref: '#/components/schemas/UserErased'
        - $ref: '#/components/schemas/WorkspaceUpdated'
        - $ref: '#/components/schemas/GroupMembersAdded'
        - $ref: '#/components/schemas/GroupMembersRemoved'
        - $ref: '#/components/schemas/ChannelUpserted'
        - $ref: '#/components/schemas/ChannelDeleted'
        - $ref: '#/components/schemas/AccessGranted'
        - $ref: '#/components/schemas/AccessRevoked'
        - $ref: '#/components/schemas/AccessExpiring'
        - $ref: '#/components/schemas/MessageCreated'
        - $ref: '#/components/schemas/MessageUpdated'
        - $ref: '#/components/schemas/MessageDeleted'
        - $ref: '#/components/schemas/ThreadMoved'
        - $ref: '#/components/schemas/ThreadUpdated'
        - $ref: '#/components/schemas/RunStateChanged'
        - $ref: '#/components/schemas/ReadStateUpdated'
        - $ref: '#/components/schemas/TodoCreated'
        - $ref: '#/components/schemas/TodoResolved'
        - $ref: '#/components/schemas/NotificationRequested'
        - $ref: '#/components/schemas/NotificationCancelled'
        - $ref: '#/components/schemas/NotificationAnswered'
        - $ref: '#/components/schemas/QuestionPlanned'
        - $ref: '#/components/schemas/FeedUpdated'
        - $ref: '#/components/schemas/NotificationPrefUpdated'
        - $ref: '#/components/schemas/QuietHoursUpdated'
        - $ref: '#/components/schemas/SettingsUpdated'
        - $ref: '#/components/schemas/DevicePending'
        - $ref: '#/components/schemas/DeviceActivated'
        - $ref: '#/components/schemas/DeviceRevoked'
        - $ref: '#/components/schemas/RegistrationUpserted'
        - $ref: '#/components/schemas/RegistrationRemoved'
        - $ref: '#/components/schemas/RegistrationDisabled'
        - $ref: '#/components/schemas/RegistrationUnsubscribed'
        - $ref: '#/components/schemas/PresenceUpdated'
        - $ref: '#/components/schemas/NotificationAcknowledged'
        - $ref: '#/components/schemas/RolloutUpdated'
      examples:
      - payload:
          message_id: m1
          channel_id: general
          author_id: ann
          mentions:
          - bob
          preview:
            title: 'Ann in #general'
            body: Lunch?
        headers:
          ce_id: e11
          ce_type: message.created
          ce_time: '2026-03-02T09:00:00Z'
          ce_workspace: acme
      headers:
        type: object
        properties:
          ce_id:
            type: string
          ce_type:
            type: string
          ce_time:
            type: string
          ce_workspace:
            type: string
          ce_specversion:
            type: string
          ce_source:
            type: string
          ce_backfill:
            type: string
          ce_traceparent:
            type: string
        required:
        - ce_id
        - ce_type
        - ce_time
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    outbox:
      summary: 'From Debezium''s outbox router: an event, its `data` or a batch, expanded or as an escaped
        string, with or without the JsonConverter''s schema envelope.'
      payload:
        type:
        - object
        - array
        - string
      examples:
      - payload: '{"id":"e11","type":"message.created","time":"2026-03-02T09:00:00Z","workspace":"acme","data":{"message_id":"m1","channel_id":"general","author_id":"ann","mentions":["bob"],"preview":{"title":"Ann
          in #general","body":"Lunch?"}}}'
        headers:
          id: e11
      headers:
        type: object
        properties:
          id:
            type: string
        required:
        - id
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    presenceBatch:
      summary: Several events about one workspace's connections.
      payload:
        type: array
        items:
          oneOf:
          - $ref: '#/components/schemas/PresenceUpdatedEvent'
          - $ref: '#/components/schemas/NotificationAcknowledgedEvent'
      examples:
      - payload:
        - id: e35
          type: presence.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            platform: ios
            focus:
            - general
        - id: e36
          type: notification.acknowledged
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    outcomes:
      summary: Outcomes, oldest first. No key.
      payload:
        type: array
        items:
          $ref: '#/components/schemas/Outcome'
      examples:
      - payload:
        - time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: bob
          outcome: sent
          kind: mention
          nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          event_id: e10
          thread_id: general
          message_id: m1
          route: apns
          device_id: bob-phone
          quiet: false
          count: 1
          badge: 1
        - time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: cy
          outcome: skipped
          kind: mention
          event_id: e10
          reason: preference
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
    liveRecords:
      summary: Live records, oldest first. No key.
      payload:
        type: array
        items:
          oneOf:
          - $ref: '#/components/schemas/NotificationCreated'
          - $ref: '#/components/schemas/AccessEnded'
          - $ref: '#/components/schemas/BadgeUpdated'
          - $ref: '#/components/schemas/PreferencesUpdated'
          - $ref: '#/components/schemas/FeedChanged'
          - $ref: '#/components/schemas/ThreadCounted'
      examples:
      - payload:
        - type: notification.created
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: bob
          nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          kind: mention
          quiet: false
          count: 1
          badge: 1
          thread_id: general
          message_id: m1
          preview:
            title: 'Ann in #general'
            body: Lunch?
        - type: access.ended
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: bob
          device_id: bob-laptop
        - type: badge.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: bob
          as_of: 1772442000000000
          badge: 0
        - type: feed.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: bob
          as_of: 1772442000000000
          unread: 1
          unseen: 1
          badge: 1
          entries:
          - key: thread:general
            time: '2026-03-02T09:00:00Z'
            order: 0064c06e79b8c000000000002a
            kind: mention
            category: mention
            read: false
            in_badge: true
            text: You were mentioned
            because:
              scope: channel
              scope_id: general
              source: settings
              level: mentions
            preview:
              title: 'Ann in #general'
              body: Lunch?
            count: 1
        - type: feed.counted
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          as_of: 1772442000000000
          key: thread:general
          counts:
            bob: 2
        - type: preferences.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          user_id: bob
          changed: settings
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
    deadLetter:
      summary: An event that could not be applied, kept whole. One over 1 MiB comes in several parts.
      payload:
        $ref: '#/components/schemas/DeadLetter'
      examples:
      - payload:
          time: '2026-03-02T09:00:00Z'
          field: data.user_id
          cause: is required
          topic: tocsin.events
          partition: 3
          offset: 4711
          index: 0
          event: '{"id":"e2","type":"user.erased","time":"2026-03-02T09:00:00Z","workspace":"acme","data":{}}'
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
    internal:
      summary: 'Its format may change in any release: do not read or write it.'
    change.notification_pref.updated:
      summary: 'An event that Tocsin itself causes: a follow, a read, a winning answer and the like.'
      payload:
        allOf:
        - $ref: '#/components/schemas/Change'
        - $ref: '#/components/schemas/NotificationPrefUpdatedEvent'
      examples:
      - payload:
          specversion: '1.0'
          id: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          source: tocsin
          type: notification_pref.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            scope: thread
            scope_id: launch
            level: all
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    change.registration.disabled:
      summary: 'An event that Tocsin itself causes: a follow, a read, a winning answer and the like.'
      payload:
        allOf:
        - $ref: '#/components/schemas/Change'
        - $ref: '#/components/schemas/RegistrationDisabledEvent'
      examples:
      - payload:
          specversion: '1.0'
          id: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          source: tocsin
          type: registration.disabled
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            provider: apns
            token: 5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f5f
            reason: token_invalid
            since: '2026-03-02T09:00:00Z'
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    change.notification.acknowledged:
      summary: 'An event that Tocsin itself causes: a follow, a read, a winning answer and the like.'
      payload:
        allOf:
        - $ref: '#/components/schemas/Change'
        - $ref: '#/components/schemas/NotificationAcknowledgedEvent'
      examples:
      - payload:
          specversion: '1.0'
          id: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          source: tocsin
          type: notification.acknowledged
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            device_id: bob-phone
            nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    change.notification.answered:
      summary: 'An event that Tocsin itself causes: a follow, a read, a winning answer and the like.'
      payload:
        allOf:
        - $ref: '#/components/schemas/Change'
        - $ref: '#/components/schemas/NotificationAnsweredEvent'
      examples:
      - payload:
          specversion: '1.0'
          id: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          source: tocsin
          type: notification.answered
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            collapse_key: deploy:17
            action_id: 'yes'
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    change.read_state.updated:
      summary: 'An event that Tocsin itself causes: a follow, a read, a winning answer and the like.'
      payload:
        allOf:
        - $ref: '#/components/schemas/Change'
        - $ref: '#/components/schemas/ReadStateUpdatedEvent'
      examples:
      - payload:
          specversion: '1.0'
          id: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          source: tocsin
          type: read_state.updated
          time: '2026-03-02T09:00:00Z'
          workspace: acme
          data:
            user_id: bob
            thread_id: general
            last_read_seq: 121
        headers:
          tocsin-format: '1'
      headers:
        type: object
        properties:
          tocsin-format:
            type: string
            const: '1'
            description: The version of the record's format.
        required:
        - tocsin-format
      bindings:
        kafka:
          key:
            type: string
            description: The workspace in UTF-8, partitioned by murmur2.
          bindingVersion: 0.5.0
    frame.authenticate:
      name: authenticate
      summary: The first frame. With `acks`, a notification that is not acknowledged is pushed instead.
      payload:
        $ref: '#/components/schemas/Authenticate'
      examples:
      - payload:
          type: authenticate
          token: HEADER.CLAIMS.SIGNATURE
          platform: web
          acks: true
    frame.renew:
      name: renew
      summary: A newer token for the same workspace, person and device.
      payload:
        $ref: '#/components/schemas/Renew'
      examples:
      - payload:
          type: renew
          token: HEADER.CLAIMS.SIGNATURE
    frame.ready:
      name: ready
      summary: The client has caught up. From now on the connection counts for presence.
      payload:
        $ref: '#/components/schemas/Ready'
      examples:
      - payload:
          type: ready
    frame.focus:
      name: focus
      summary: The threads on screen, at most 100. It replaces the previous list.
      payload:
        $ref: '#/components/schemas/Focus'
      examples:
      - payload:
          type: focus
          thread_ids:
          - general
    frame.idle:
      name: idle
      summary: Whether the person has left the device.
      payload:
        $ref: '#/components/schemas/Idle'
      examples:
      - payload:
          type: idle
          idle: true
    frame.read:
      name: read
      summary: 'The person read a thread: up to `last_read_seq`, or without it to the end.'
      payload:
        $ref: '#/components/schemas/Read'
      examples:
      - payload:
          type: read
          thread_id: general
          last_read_seq: 121
    frame.ack:
      name: ack
      summary: The client received the notification with this `nid`.
      payload:
        $ref: '#/components/schemas/Ack'
      examples:
      - payload:
          type: ack
          nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
    frame.ping:
      name: ping
      summary: Asks for a `pong`. It is for browsers, whose scripts cannot send a WebSocket ping.
      payload:
        $ref: '#/components/schemas/Ping'
      examples:
      - payload:
          type: ping
    frame.authenticated:
      name: authenticated
      summary: The token was accepted. Renew it within `expires_in` seconds.
      payload:
        $ref: '#/components/schemas/Authenticated'
      examples:
      - payload:
          type: authenticated
          expires_in: 900
          badge: 0
    frame.renewed:
      name: renewed
      summary: The newer token was accepted. Renew it within `expires_in` seconds.
      payload:
        $ref: '#/components/schemas/Renewed'
      examples:
      - payload:
          type: renewed
          expires_in: 900
    frame.notification.created:
      name: notification.created
      summary: Show this to the person. With `quiet`, make no sound.
      payload:
        $ref: '#/components/schemas/Notification'
      examples:
      - payload:
          type: notification.created
          nid: 019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9
          kind: mention
          quiet: false
          count: 1
          badge: 1
          thread_id: general
          message_id: m1
          preview:
            title: 'Ann in #general'
            body: Lunch?
    frame.badge.updated:
      name: badge.updated
      summary: The badge has changed. `as_of` can be compared with the `as_of` of pushes.
      payload:
        $ref: '#/components/schemas/Badge'
      examples:
      - payload:
          type: badge.updated
          badge: 0
          as_of: 1772442000000000
    frame.feed.updated:
      name: feed.updated
      summary: Put `entries` into the list, drop the keys in `removed`, and take the counts. Ignore it
        if the list has a higher `as_of`. With `refresh`, also ask for what has changed since the list's
        `as_of`.
      payload:
        $ref: '#/components/schemas/Feed'
      examples:
      - payload:
          type: feed.updated
          as_of: 1772442000000000
          unread: 1
          unseen: 1
          badge: 1
          entries:
          - key: thread:general
            time: '2026-03-02T09:00:00Z'
            order: 0064c06e79b8c000000000002a
            kind: mention
            category: mention
            read: false
            in_badge: true
            text: You were mentioned
            because:
              scope: channel
              scope_id: general
              source: settings
              level: mentions
            preview:
              title: 'Ann in #general'
              body: Lunch?
            count: 1
    frame.feed.counted:
      name: feed.counted
      summary: The unread count of a thread in the badge has changed. The rest of its entry has not.
      payload:
        $ref: '#/components/schemas/Counted'
      examples:
      - payload:
          type: feed.counted
          as_of: 1772442000000000
          key: thread:general
          count: 2
    frame.preferences.updated:
      name: preferences.updated
      summary: The resource under `/v1/me/` that `changed` names has changed.
      payload:
        $ref: '#/components/schemas/Preferences'
      examples:
      - payload:
          type: preferences.updated
          changed: settings
    frame.pong:
      name: pong
      summary: The answer to a `ping`, once every earlier `read` and `renew` has been handled.
      payload:
        $ref: '#/components/schemas/Pong'
      examples:
      - payload:
          type: pong
    frame.error:
      name: error
      summary: A frame had no effect, and the connection stays open. After `unavailable`, send it again.
      payload:
        $ref: '#/components/schemas/Error'
      examples:
      - payload:
          type: error
          code: invalid_frame
          detail: 'thread_id: is required'
          frame: read
  schemas:
    AccessExpiring:
      description: Warns people that their access to `target_id` is about to end, with the kind `admin`.
      properties:
        user_ids:
          items:
            maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          type: array
        target_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
      required:
      - user_ids
      - target_id
      title: AccessExpiring
      type: object
    AccessGranted:
      description: 'Lets people and groups read a workspace, a space or a channel.


        The last two need a `scope_id`. Granting again replaces the `expires_at`.'
      properties:
        scope:
          enum:
          - workspace
          - space
          - channel
          type: string
        scope_id:
          anyOf:
          - maxLength: 256
            type:
            - string
            - integer
          - type: 'null'
          default: null
        user_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
        group_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
        expires_at:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
      required:
      - scope
      title: AccessGranted
      type: object
    AccessRevoked:
      description: Takes a grant away.
      properties:
        scope:
          enum:
          - workspace
          - space
          - channel
          type: string
        scope_id:
          anyOf:
          - maxLength: 256
            type:
            - string
            - integer
          - type: 'null'
          default: null
        user_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
        group_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
      required:
      - scope
      title: AccessRevoked
      type: object
    Action:
      description: A button with which a recipient answers.
      properties:
        id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        label:
          maxLength: 100
          minLength: 1
          type: string
        destructive:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
      required:
      - id
      - label
      title: Action
      type: object
    CategoryDefaults:
      description: What a workspace decides about a category, in place of the settings.
      properties:
        routes:
          anyOf:
          - additionalProperties:
              enum:
              - all
              - mentions
              - mute
              type: string
            propertyNames:
              enum:
              - mobile
              - desktop
              - feed
              - email
              - webhook
              - slack
              - sms
            type: object
          - type: 'null'
          default: null
        locked:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
      title: CategoryDefaults
      type: object
    ChannelDeleted:
      description: Deletes a channel with its grants, its threads and what people have stored for those.
      properties:
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
      required:
      - channel_id
      title: ChannelDeleted
      type: object
    ChannelUpserted:
      description: 'Declares or changes a channel. A field that is left out keeps its value.


        A new channel''s `kind` is `channel` by default. `participants` is the whole list of a DM''s

        people. An empty `space_id` takes the channel out of its space, and the level `inherit` clears

        the channel''s own.'
      properties:
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        kind:
          anyOf:
          - enum:
            - channel
            - private
            - dm
            type: string
          - type: 'null'
          default: null
        space_id:
          anyOf:
          - maxLength: 256
            type:
            - string
            - integer
          - type: 'null'
          default: null
        participants:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: null
        default_level:
          anyOf:
          - enum:
            - all
            - mentions
            - mute
            - inherit
            type: string
          - type: 'null'
          default: null
      required:
      - channel_id
      title: ChannelUpserted
      type: object
    DeviceActivated:
      description: A device was approved.
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        device_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        platform:
          anyOf:
          - enum:
            - ios
            - android
            - macos
            - windows
            - linux
            - web
            - email
            - webhook
            - slack
            - sms
            type: string
          - type: 'null'
          default: null
      required:
      - user_id
      - device_id
      title: DeviceActivated
      type: object
    DevicePending:
      description: 'A device awaits approval, and gets nothing until then.


        The person''s other devices get a `security` notification.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        device_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        platform:
          anyOf:
          - enum:
            - ios
            - android
            - macos
            - windows
            - linux
            - web
            - email
            - webhook
            - slack
            - sms
            type: string
          - type: 'null'
          default: null
      required:
      - user_id
      - device_id
      title: DevicePending
      type: object
    DeviceRevoked:
      description: A device is no longer trusted. It loses its registrations and its connection.
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        device_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        platform:
          anyOf:
          - enum:
            - ios
            - android
            - macos
            - windows
            - linux
            - web
            - email
            - webhook
            - slack
            - sms
            type: string
          - type: 'null'
          default: null
      required:
      - user_id
      - device_id
      title: DeviceRevoked
      type: object
    Envelope:
      description: An event's CloudEvents attributes, without its `data`.
      properties:
        id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
          description: 'With `source`, it identifies the event: a repeat does nothing.'
        type:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        time:
          format: date-time
          minLength: 1
          type: string
          description: RFC 3339, with an offset.
        workspace:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: default
          description: The tenant, and the Kafka key.
        source:
          anyOf:
          - maxLength: 256
            type:
            - string
            - integer
          - type: 'null'
          default: ''
          description: The producer, within which `id` is unique.
        backfill:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
          description: Apply the event's facts, and notify nobody.
        specversion:
          anyOf:
          - type: string
            const: '1.0'
          - type: 'null'
        traceparent:
          anyOf:
          - type: string
          - type: 'null'
          description: Continues the producer's trace.
      required:
      - id
      - type
      - time
      title: Envelope
      type: object
    FeedUpdated:
      description: 'Marks the entries of a person''s feed that have these `keys`, or else all of them.


        An entry whose time is after `until` is left alone.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        state:
          enum:
          - seen
          - read
          - unread
          - archived
          type: string
        keys:
          anyOf:
          - items:
              maxLength: 263
              type: string
            maxItems: 1000
            type: array
          - type: 'null'
          default: null
        until:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
      required:
      - user_id
      - state
      title: FeedUpdated
      type: object
    GroupMembersAdded:
      description: Adds people to a group. Adding somebody again replaces their `expires_at`.
      properties:
        group_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        user_ids:
          items:
            maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          type: array
        expires_at:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
      required:
      - group_id
      - user_ids
      title: GroupMembersAdded
      type: object
    GroupMembersRemoved:
      description: Removes people from a group.
      properties:
        group_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        user_ids:
          items:
            maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          type: array
      required:
      - group_id
      - user_ids
      title: GroupMembersRemoved
      type: object
    MailSchedule:
      description: When the digest is sent, on each person's own clock. Without `days` it is daily.
      properties:
        at:
          minLength: 1
          type: string
        days:
          anyOf:
          - items:
              enum:
              - mon
              - tue
              - wed
              - thu
              - fri
              - sat
              - sun
              type: string
            type: array
          - type: 'null'
          default: null
      required:
      - at
      title: MailSchedule
      type: object
    MessageCreated:
      description: 'A message was written.


        Without a `thread_id` it is in the channel''s main thread, whose ID is the channel''s. `seq` is

        its position in the thread. That starts at 1, may have gaps, and is by default one more than the

        thread''s highest.'
      properties:
        message_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        author_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        thread_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        thread_kind:
          anyOf:
          - enum:
            - main
            - thread
            type: string
          - type: 'null'
          default: null
        seq:
          anyOf:
          - maximum: 9223372036854775807
            minimum: 1
            type: integer
          - type: 'null'
          default: null
        origin:
          anyOf:
          - enum:
            - human
            - agent
            - app
            - import
            - system
            type: string
          - type: 'null'
          default: human
        kind:
          anyOf:
          - enum:
            - text
            - run
            - system
            type: string
          - type: 'null'
          default: text
        silent:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
        mentions:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
        mention_groups:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
        mention_all:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
        preview:
          anyOf:
          - $ref: '#/components/schemas/Preview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
              - type: 'null'
            type: object
          - type: 'null'
          default: null
      required:
      - message_id
      - channel_id
      - author_id
      title: MessageCreated
      type: object
    MessageDeleted:
      description: 'A message was deleted.


        Give its `seq` if it may not be among its thread''s newest 100. A deletion may arrive before its

        message. The thread is found as for an edit.'
      properties:
        message_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        thread_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        seq:
          anyOf:
          - maximum: 9223372036854775807
            minimum: 1
            type: integer
          - type: 'null'
          default: null
      required:
      - message_id
      - channel_id
      title: MessageDeleted
      type: object
    MessageUpdated:
      description: 'A message was edited. Any of the three mention fields replaces all of its mentions.


        It has no effect once the message is not among its thread''s newest 100. Tocsin finds a reply''s

        thread without `thread_id`, and `channel_id` may be a moved thread''s former channel.'
      properties:
        message_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        thread_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        mentions:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: null
        mention_groups:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: null
        mention_all:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        preview:
          anyOf:
          - $ref: '#/components/schemas/Preview'
          - type: 'null'
          default: null
      required:
      - message_id
      - channel_id
      title: MessageUpdated
      type: object
    NotificationAcknowledged:
      description: 'A device received a notification, or the person opened it there.


        It also confirms a live notification for a connection that declared `acks`.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        device_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        nid:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        state:
          anyOf:
          - enum:
            - received
            - opened
            type: string
          - type: 'null'
          default: received
        category:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
      required:
      - user_id
      - device_id
      - nid
      title: NotificationAcknowledged
      type: object
    NotificationAnswered:
      description: 'Answers a question, and needs either its `collapse_key` or its `run_id`.


        The first valid answer wins.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        action_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        collapse_key:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        run_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        question_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
      required:
      - user_id
      - action_id
      title: NotificationAnswered
      type: object
    NotificationCancelled:
      description: Withdraws the requests of a `collapse_key`, or only one actor's, also from the phones.
      properties:
        user_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: null
        collapse_key:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        actor_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
      required:
      - collapse_key
      title: NotificationCancelled
      type: object
    NotificationPrefUpdated:
      description: 'Changes or deletes a preference for one thread, channel, space, category or author.


        It needs one of the optional fields. What it leaves out stays, except that a `level` alone ends

        a timed mute. `routes` is for a category, and `breaks_through` for a category or an author.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        scope:
          enum:
          - thread
          - channel
          - space
          - category
          - author
          type: string
        scope_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        level:
          anyOf:
          - enum:
            - all
            - mentions
            - mute
            type: string
          - type: 'null'
          default: null
        muted_until:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
        deleted:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
        routes:
          anyOf:
          - additionalProperties:
              enum:
              - all
              - mentions
              - mute
              type: string
            propertyNames:
              enum:
              - mobile
              - desktop
              - feed
              - email
              - webhook
              - slack
              - sms
            type: object
          - type: 'null'
          default: null
        breaks_through:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
      required:
      - user_id
      - scope
      - scope_id
      title: NotificationPrefUpdated
      type: object
    NotificationRequested:
      description: Sends a `custom` notification. It needs `user_ids`, `group_ids` or `audience`.
      properties:
        user_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: null
        category:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        collapse_key:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        urgency:
          anyOf:
          - enum:
            - very-low
            - low
            - normal
            - high
            type: string
          - type: 'null'
          default: null
        expires_at:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
        preview:
          anyOf:
          - $ref: '#/components/schemas/Preview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
              - type: 'null'
            type: object
          - type: 'null'
          default: null
        not_before:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
        routes:
          anyOf:
          - additionalProperties:
              enum:
              - all
              - mentions
              - mute
              type: string
            propertyNames:
              enum:
              - mobile
              - desktop
              - feed
              - email
              - webhook
              - slack
              - sms
            type: object
          - type: 'null'
          default: null
        group_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: null
        audience:
          anyOf:
          - enum:
            - readers
            - followers
            - everyone
            type: string
          - type: 'null'
          default: null
        except_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
        actor_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        channel_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        thread_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        local_time:
          anyOf:
          - minLength: 1
            type: string
          - type: 'null'
          default: null
        badge:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        actions:
          anyOf:
          - items:
              $ref: '#/components/schemas/Action'
            maxItems: 4
            type: array
          - type: 'null'
          default: null
      required:
      - category
      title: NotificationRequested
      type: object
    PresenceUpdated:
      description: 'Reports the whole state of a device''s connection.


        `focus` lists the threads that the person is looking at. `acks` says that the connection

        confirms each notification. A report is ignored if its `connected_at` is older than that of the

        connection which Tocsin knows.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        device_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        platform:
          enum:
          - ios
          - android
          - macos
          - windows
          - linux
          - web
          type: string
        connected:
          anyOf:
          - type: boolean
          - type: 'null'
          default: true
        idle:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
        focus:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            maxItems: 100
            type: array
          - type: 'null'
          default: []
        acks:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
        connected_at:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
      required:
      - user_id
      - device_id
      - platform
      title: PresenceUpdated
      type: object
    Preview:
      description: 'The text of a notification. No registration in the mode `id_only` gets it.


        `template` names a translation, and `args` has its arguments. `image` must be an https URL.'
      properties:
        title:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        subtitle:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        body:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        url:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        template:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        args:
          anyOf:
          - additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
              - type: 'null'
            type: object
          - type: 'null'
          default: null
        image:
          anyOf:
          - pattern: ^https://
            type: string
          - type: 'null'
          default: null
      title: Preview
      type: object
    QuestionPlanned:
      description: 'Tocsin appends this itself, to say when a question with a `local_time` reaches these
        people.


        They may answer from `not_before` on. It is needed only if the workspace''s events may not tell

        their time zone, as with shared accounts. `request` is a hash that names the request.'
      properties:
        question_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        request:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        user_ids:
          items:
            maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          type: array
        not_before:
          format: date-time
          minLength: 1
          type: string
      required:
      - question_id
      - request
      - user_ids
      - not_before
      title: QuestionPlanned
      type: object
    QuietHoursUpdated:
      description: Replaces the whole list of a person's quiet hours.
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        rules:
          items:
            $ref: '#/components/schemas/QuietRule'
          maxItems: 50
          type: array
      required:
      - user_id
      - rules
      title: QuietHoursUpdated
      type: object
    QuietRule:
      description: A daily span of quiet hours, on the clock of `time_zone` or else the person's.
      properties:
        start:
          minLength: 1
          type: string
        end:
          minLength: 1
          type: string
        days:
          anyOf:
          - items:
              enum:
              - mon
              - tue
              - wed
              - thu
              - fri
              - sat
              - sun
              type: string
            type: array
          - type: 'null'
          default: null
        time_zone:
          anyOf:
          - minLength: 1
            type: string
          - type: 'null'
          default: null
        mode:
          anyOf:
          - enum:
            - passive
            - hold
            type: string
          - type: 'null'
          default: passive
        enabled:
          anyOf:
          - type: boolean
          - type: 'null'
          default: true
      required:
      - start
      - end
      title: QuietRule
      type: object
    ReadStateUpdated:
      description: 'A person read a thread, or marked it unread.


        Without `last_read_seq`, all of the thread is read. The position moves back only with

        `mark_unread`, by default to just below the newest message.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        thread_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        last_read_seq:
          anyOf:
          - maximum: 9223372036854775807
            minimum: 0
            type: integer
          - type: 'null'
          default: null
        mark_unread:
          anyOf:
          - type: boolean
          - type: 'null'
          default: false
      required:
      - user_id
      - thread_id
      title: ReadStateUpdated
      type: object
    RegistrationDisabled:
      description: 'Tocsin appends this itself when a provider rejects a token or a mail bounces.


        That is how a rebuild knows of it. A token that was registered after `since` is left alone.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        provider:
          minLength: 1
          type: string
        token:
          maxLength: 4096
          minLength: 1
          type: string
        reason:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        since:
          format: date-time
          minLength: 1
          type: string
      required:
      - user_id
      - provider
      - token
      - reason
      - since
      title: RegistrationDisabled
      type: object
    RegistrationRemoved:
      description: 'A person logged out.


        Nothing happens if the token now belongs to another person, or to another device than the one

        that is named.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        provider:
          minLength: 1
          type: string
        token:
          maxLength: 4096
          minLength: 1
          type: string
        device_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
      required:
      - user_id
      - provider
      - token
      title: RegistrationRemoved
      type: object
    RegistrationUnsubscribed:
      description: 'Stops the mail of a category.


        Without a category, it stops all mail except `security` and locked categories. `provider` must

        be `email`. Nothing happens unless the address is the person''s.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        provider:
          minLength: 1
          type: string
        token:
          maxLength: 4096
          minLength: 1
          type: string
        category:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
      required:
      - user_id
      - provider
      - token
      title: RegistrationUnsubscribed
      type: object
    RegistrationUpserted:
      description: 'Registers or renews a place to which a person''s notifications are sent.


        `provider` is `apns`, `fcm`, `webpush`, `expo`, `email`, `slack`, `webhook` or an installed

        plug-in. For `webpush`, the token is the subscription''s endpoint and `keys` is required. For

        `email`, the token is the address. The mode `sealed` needs `keys.seal`.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        device_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        platform:
          enum:
          - ios
          - android
          - macos
          - windows
          - linux
          - web
          - email
          - webhook
          - slack
          - sms
          type: string
        provider:
          minLength: 1
          type: string
        token:
          maxLength: 4096
          minLength: 1
          type: string
        app_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        environment:
          anyOf:
          - enum:
            - production
            - sandbox
            type: string
          - type: 'null'
          default: production
        payload_mode:
          anyOf:
          - enum:
            - id_only
            - full
            - sealed
            type: string
          - type: 'null'
          default: id_only
        keys:
          anyOf:
          - $ref: '#/components/schemas/WebPushKeys'
          - type: 'null'
          default: null
      required:
      - user_id
      - device_id
      - platform
      - provider
      - token
      title: RegistrationUpserted
      type: object
    RolloutUpdated:
      description: 'Sets the share of a workspace''s people who are notified.


        Those in `user_ids` are always notified. With 0 and no `user_ids`, nothing more is sent.'
      properties:
        percent:
          maximum: 100
          minimum: 0
          type: number
        user_ids:
          anyOf:
          - items:
              maxLength: 256
              minLength: 1
              type:
              - string
              - integer
            type: array
          - type: 'null'
          default: []
      required:
      - percent
      title: RolloutUpdated
      type: object
    RunStateChanged:
      description: 'An agent''s run changed its state.


        `triggered_by` is the person who started it, and need be given only once. In the state

        `waiting_input`, `actions` ask that person a question.'
      properties:
        run_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        agent_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        state:
          enum:
          - queued
          - running
          - waiting_input
          - completed
          - failed
          - cancelled
          type: string
        thread_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        triggered_by:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        preview:
          anyOf:
          - $ref: '#/components/schemas/Preview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
              - type: 'null'
            type: object
          - type: 'null'
          default: null
        actions:
          anyOf:
          - items:
              $ref: '#/components/schemas/Action'
            maxItems: 4
            type: array
          - type: 'null'
          default: null
      required:
      - run_id
      - channel_id
      - agent_id
      - state
      title: RunStateChanged
      type: object
    SettingsUpdated:
      description: 'Changes a person''s own settings. A field that is left out keeps its value.


        A `paused_until` in the past ends the pause.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        default_level:
          anyOf:
          - enum:
            - all
            - mentions
            - mute
            type: string
          - type: 'null'
          default: null
        admin_enabled:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        input_needed_breaks_quiet_hours:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        paused_until:
          anyOf:
          - format: date-time
            minLength: 1
            type: string
          - type: 'null'
          default: null
        ignore_mention_all:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        routes:
          anyOf:
          - additionalProperties:
              enum:
              - all
              - mentions
              - mute
              type: string
            propertyNames:
              enum:
              - mobile
              - desktop
              - feed
              - email
              - webhook
              - slack
              - sms
            type: object
          - type: 'null'
          default: null
        mail_schedule:
          anyOf:
          - $ref: '#/components/schemas/MailSchedule'
          - enum:
            - none
            - inherit
            type: string
          - type: 'null'
          default: null
      required:
      - user_id
      title: SettingsUpdated
      type: object
    ThreadMoved:
      description: 'A thread moved to the channel `channel_id`, whose readers and levels now apply to
        it.


        A channel''s main thread cannot move.'
      properties:
        thread_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
      required:
      - thread_id
      - channel_id
      title: ThreadMoved
      type: object
    ThreadUpdated:
      description: Sets a thread's floor. No message at or below it is unread for anybody.
      properties:
        thread_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        channel_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        unread_floor_seq:
          maximum: 9223372036854775807
          minimum: 0
          type: integer
      required:
      - thread_id
      - channel_id
      - unread_floor_seq
      title: ThreadUpdated
      type: object
    TodoCreated:
      description: 'Opens a to-do, which counts in the badge until it is resolved.


        Its category is `todo` by default. With a `channel_id`, the person must be able to read that

        channel.'
      properties:
        todo_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        preview:
          anyOf:
          - $ref: '#/components/schemas/Preview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
              - type: 'null'
            type: object
          - type: 'null'
          default: null
        category:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        channel_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        actor_id:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
      required:
      - todo_id
      - user_id
      title: TodoCreated
      type: object
    TodoResolved:
      description: Closes a to-do.
      properties:
        todo_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
      required:
      - todo_id
      - user_id
      title: TodoResolved
      type: object
    UserErased:
      description: Removes everything held about a person.
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
      required:
      - user_id
      title: UserErased
      type: object
    UserUpserted:
      description: 'Declares or changes a person. A field that is left out keeps its value.


        Until an event says otherwise, anybody is an active human in UTC who owns no workspace. `locale`

        is a BCP 47 tag, or empty for the default language.'
      properties:
        user_id:
          maxLength: 256
          minLength: 1
          type:
          - string
          - integer
        kind:
          anyOf:
          - enum:
            - human
            - agent
            - app
            type: string
          - type: 'null'
          default: null
        active:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        workspace_owner:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        time_zone:
          anyOf:
          - minLength: 1
            type: string
          - type: 'null'
          default: null
        locale:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - user_id
      title: UserUpserted
      type: object
    WebPushKeys:
      description: 'A registration''s keys: those of a browser''s subscription, and the one for sealed
        previews.'
      properties:
        p256dh:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        auth:
          anyOf:
          - maxLength: 256
            minLength: 1
            type:
            - string
            - integer
          - type: 'null'
          default: null
        seal:
          anyOf:
          - minLength: 1
            type: string
          - type: 'null'
          default: null
      title: WebPushKeys
      type: object
    WorkspaceUpdated:
      description: 'Sets the defaults of a workspace''s people. A field that is left out keeps its value.


        The level `inherit` clears the workspace''s own. `categories` replaces the whole map.'
      properties:
        default_level:
          anyOf:
          - enum:
            - all
            - mentions
            - mute
            - inherit
            type: string
          - type: 'null'
          default: null
        routes:
          anyOf:
          - additionalProperties:
              enum:
              - all
              - mentions
              - mute
              type: string
            propertyNames:
              enum:
              - mobile
              - desktop
              - feed
              - email
              - webhook
              - slack
              - sms
            type: object
          - type: 'null'
          default: null
        categories:
          anyOf:
          - additionalProperties:
              $ref: '#/components/schemas/CategoryDefaults'
            maxProperties: 1000
            type: object
          - type: 'null'
          default: null
        mail_schedule:
          anyOf:
          - $ref: '#/components/schemas/MailSchedule'
          - enum:
            - none
            - inherit
            type: string
          - type: 'null'
          default: null
      title: WorkspaceUpdated
      type: object
    UserUpsertedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: user.upserted
        data:
          $ref: '#/components/schemas/UserUpserted'
      required:
      - type
      - data
    UserErasedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: user.erased
        data:
          $ref: '#/components/schemas/UserErased'
      required:
      - type
      - data
    WorkspaceUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: workspace.updated
        data:
          $ref: '#/components/schemas/WorkspaceUpdated'
      required:
      - type
      - data
    GroupMembersAddedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: group.members_added
        data:
          $ref: '#/components/schemas/GroupMembersAdded'
      required:
      - type
      - data
    GroupMembersRemovedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: group.members_removed
        data:
          $ref: '#/components/schemas/GroupMembersRemoved'
      required:
      - type
      - data
    ChannelUpsertedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: channel.upserted
        data:
          $ref: '#/components/schemas/ChannelUpserted'
      required:
      - type
      - data
    ChannelDeletedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: channel.deleted
        data:
          $ref: '#/components/schemas/ChannelDeleted'
      required:
      - type
      - data
    AccessGrantedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: access.granted
        data:
          $ref: '#/components/schemas/AccessGranted'
      required:
      - type
      - data
    AccessRevokedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: access.revoked
        data:
          $ref: '#/components/schemas/AccessRevoked'
      required:
      - type
      - data
    AccessExpiringEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: access.expiring
        data:
          $ref: '#/components/schemas/AccessExpiring'
      required:
      - type
      - data
    MessageCreatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: message.created
        data:
          $ref: '#/components/schemas/MessageCreated'
      required:
      - type
      - data
    MessageUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: message.updated
        data:
          $ref: '#/components/schemas/MessageUpdated'
      required:
      - type
      - data
    MessageDeletedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: message.deleted
        data:
          $ref: '#/components/schemas/MessageDeleted'
      required:
      - type
      - data
    ThreadMovedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: thread.moved
        data:
          $ref: '#/components/schemas/ThreadMoved'
      required:
      - type
      - data
    ThreadUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: thread.updated
        data:
          $ref: '#/components/schemas/ThreadUpdated'
      required:
      - type
      - data
    RunStateChangedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: run.state_changed
        data:
          $ref: '#/components/schemas/RunStateChanged'
      required:
      - type
      - data
    ReadStateUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: read_state.updated
        data:
          $ref: '#/components/schemas/ReadStateUpdated'
      required:
      - type
      - data
    TodoCreatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: todo.created
        data:
          $ref: '#/components/schemas/TodoCreated'
      required:
      - type
      - data
    TodoResolvedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: todo.resolved
        data:
          $ref: '#/components/schemas/TodoResolved'
      required:
      - type
      - data
    NotificationRequestedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: notification.requested
        data:
          $ref: '#/components/schemas/NotificationRequested'
      required:
      - type
      - data
    NotificationCancelledEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: notification.cancelled
        data:
          $ref: '#/components/schemas/NotificationCancelled'
      required:
      - type
      - data
    NotificationAnsweredEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: notification.answered
        data:
          $ref: '#/components/schemas/NotificationAnswered'
      required:
      - type
      - data
    QuestionPlannedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: question.planned
        data:
          $ref: '#/components/schemas/QuestionPlanned'
      required:
      - type
      - data
    FeedUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: feed.updated
        data:
          $ref: '#/components/schemas/FeedUpdated'
      required:
      - type
      - data
    NotificationPrefUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: notification_pref.updated
        data:
          $ref: '#/components/schemas/NotificationPrefUpdated'
      required:
      - type
      - data
    QuietHoursUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: quiet_hours.updated
        data:
          $ref: '#/components/schemas/QuietHoursUpdated'
      required:
      - type
      - data
    SettingsUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: settings.updated
        data:
          $ref: '#/components/schemas/SettingsUpdated'
      required:
      - type
      - data
    DevicePendingEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: device.pending
        data:
          $ref: '#/components/schemas/DevicePending'
      required:
      - type
      - data
    DeviceActivatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: device.activated
        data:
          $ref: '#/components/schemas/DeviceActivated'
      required:
      - type
      - data
    DeviceRevokedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: device.revoked
        data:
          $ref: '#/components/schemas/DeviceRevoked'
      required:
      - type
      - data
    RegistrationUpsertedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: registration.upserted
        data:
          $ref: '#/components/schemas/RegistrationUpserted'
      required:
      - type
      - data
    RegistrationRemovedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: registration.removed
        data:
          $ref: '#/components/schemas/RegistrationRemoved'
      required:
      - type
      - data
    RegistrationDisabledEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: registration.disabled
        data:
          $ref: '#/components/schemas/RegistrationDisabled'
      required:
      - type
      - data
    RegistrationUnsubscribedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: registration.unsubscribed
        data:
          $ref: '#/components/schemas/RegistrationUnsubscribed'
      required:
      - type
      - data
    PresenceUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: presence.updated
        data:
          $ref: '#/components/schemas/PresenceUpdated'
      required:
      - type
      - data
    NotificationAcknowledgedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: notification.acknowledged
        data:
          $ref: '#/components/schemas/NotificationAcknowledged'
      required:
      - type
      - data
    RolloutUpdatedEvent:
      type: object
      allOf:
      - $ref: '#/components/schemas/Envelope'
      properties:
        type:
          type: string
          const: rollout.updated
        data:
          $ref: '#/components/schemas/RolloutUpdated'
      required:
      - type
      - data
    Event:
      oneOf:
      - $ref: '#/components/schemas/UserUpsertedEvent'
      - $ref: '#/components/schemas/UserErasedEvent'
      - $ref: '#/components/schemas/WorkspaceUpdatedEvent'
      - $ref: '#/components/schemas/GroupMembersAddedEvent'
      - $ref: '#/components/schemas/GroupMembersRemovedEvent'
      - $ref: '#/components/schemas/ChannelUpsertedEvent'
      - $ref: '#/components/schemas/ChannelDeletedEvent'
      - $ref: '#/components/schemas/AccessGrantedEvent'
      - $ref: '#/components/schemas/AccessRevokedEvent'
      - $ref: '#/components/schemas/AccessExpiringEvent'
      - $ref: '#/components/schemas/MessageCreatedEvent'
      - $ref: '#/components/schemas/MessageUpdatedEvent'
      - $ref: '#/components/schemas/MessageDeletedEvent'
      - $ref: '#/components/schemas/ThreadMovedEvent'
      - $ref: '#/components/schemas/ThreadUpdatedEvent'
      - $ref: '#/components/schemas/RunStateChangedEvent'
      - $ref: '#/components/schemas/ReadStateUpdatedEvent'
      - $ref: '#/components/schemas/TodoCreatedEvent'
      - $ref: '#/components/schemas/TodoResolvedEvent'
      - $ref: '#/components/schemas/NotificationRequestedEvent'
      - $ref: '#/components/schemas/NotificationCancelledEvent'
      - $ref: '#/components/schemas/NotificationAnsweredEvent'
      - $ref: '#/components/schemas/QuestionPlannedEvent'
      - $ref: '#/components/schemas/FeedUpdatedEvent'
      - $ref: '#/components/schemas/NotificationPrefUpdatedEvent'
      - $ref: '#/components/schemas/QuietHoursUpdatedEvent'
      - $ref: '#/components/schemas/SettingsUpdatedEvent'
      - $ref: '#/components/schemas/DevicePendingEvent'
      - $ref: '#/components/schemas/DeviceActivatedEvent'
      - $ref: '#/components/schemas/DeviceRevokedEvent'
      - $ref: '#/components/schemas/RegistrationUpsertedEvent'
      - $ref: '#/components/schemas/RegistrationRemovedEvent'
      - $ref: '#/components/schemas/RegistrationDisabledEvent'
      - $ref: '#/components/schemas/RegistrationUnsubscribedEvent'
      - $ref: '#/components/schemas/PresenceUpdatedEvent'
      - $ref: '#/components/schemas/NotificationAcknowledgedEvent'
      - $ref: '#/components/schemas/RolloutUpdatedEvent'
    Outcome:
      title: Outcome
      description: 'What became of a notification, or of one delivery of it.


        `time`, `workspace`, `user_id`, `outcome`, `kind`, `category` and `event_id` are always there,

        and `nid` unless it is collected. `target_id` is the run, to-do or device. A delivery has

        `route`, and unless that is `live` a `device_id`. `reason` comes when skipped or failed, `until`

        when deferred or retrying, and `badge`, `quiet` and `count` when sent. A sent request that has

        an actor also has `actor_count`. A sent sync has `cleared` and `cleared_todos` in place of

        `quiet` and `count`, and the other `cleared_` lists unless they are empty. `shadow` is set in

        shadow mode. A window''s flush has `flushed_at`, and answers what was collected before that time.

        What a gate skipped or deferred has its `evidence`, whose form may change.


        `opened` is a device''s receipt. It has `nid` and `device_id`, and `kind`, `category` and

        `event_id` only if they are known.'
      type: object
      properties:
        time:
          type: string
        workspace:
          type: string
        user_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        outcome:
          anyOf:
          - enum:
            - collected
            - deferred
            - failed
            - opened
            - retrying
            - sent
            - skipped
          - type: 'null'
          default: null
        kind:
          anyOf:
          - enum:
            - admin
            - custom
            - dm
            - input_needed
            - mention
            - message
            - run_done
            - run_failed
            - security
            - summary
            - sync
            - todo
          - type: 'null'
          default: null
        nid:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        event_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        thread_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        message_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        target_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        route:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        device_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        reason:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        until:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        quiet:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
        count:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        cleared:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        cleared_todos:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        detail:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        shadow:
          type: boolean
          default: false
        user_ids:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        cleared_messages:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        cleared_keys:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        cleared_runs:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        flushed_at:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        evidence:
          type: array
          items:
            type: string
          default: []
        category:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        actor_count:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        cleared_entries:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        collapse_key:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - time
      - workspace
    Change:
      title: Change
      description: 'An event that Tocsin itself causes: a follow, a read, a winning answer and the like.'
      type: object
      properties:
        specversion:
          type: string
        id:
          type: string
        source:
          type: string
        type:
          type: string
        time:
          type: string
        workspace:
          type: string
        data:
          type: object
      required:
      - specversion
      - id
      - source
      - type
      - time
      - workspace
      - data
    DeadLetter:
      title: DeadLetter
      description: An event that could not be applied, kept whole. One over 1 MiB comes in several parts.
      type: object
      properties:
        time:
          type: string
        field:
          type: string
        cause:
          type: string
        topic:
          type: string
        partition:
          type: integer
        offset:
          type: integer
        index:
          type: integer
        event:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        event_base64:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        part:
          type: integer
          default: 1
        parts:
          type: integer
          default: 1
        count:
          type: integer
          default: 1
      required:
      - time
      - field
      - cause
      - topic
      - partition
      - offset
      - index
    NotificationCreated:
      title: NotificationCreated
      description: Show this on every live connection of the person.
      type: object
      properties:
        type:
          enum:
          - notification.created
        time:
          type: string
        workspace:
          type: string
        user_id:
          type: string
        nid:
          type: string
        kind:
          enum:
          - admin
          - custom
          - dm
          - input_needed
          - mention
          - message
          - run_done
          - run_failed
          - security
          - summary
          - sync
          - todo
        quiet:
          type: boolean
        count:
          type: integer
        badge:
          type: integer
        thread_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        message_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        target_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        preview:
          anyOf:
          - $ref: '#/components/schemas/LivePreview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - type: object
            additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
          - type: 'null'
          default: null
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        as_of:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        category:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        key:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        collapse_key:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        actor_count:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        actions:
          anyOf:
          - type: array
            items:
              $ref: '#/components/schemas/Button'
          - type: 'null'
          default: null
        question_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - type
      - time
      - workspace
      - user_id
      - nid
      - kind
      - quiet
      - count
      - badge
    LivePreview:
      title: LivePreview
      type: object
      properties:
        title:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        subtitle:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        body:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        url:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        image:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required: []
    Button:
      title: Button
      description: An action, as a device shows it. A push in `id_only` mode has no label.
      type: object
      properties:
        id:
          type: string
        label:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        destructive:
          type: boolean
          default: false
      required:
      - id
    AccessEnded:
      title: AccessEnded
      description: Close the device's live connections, or without `device_id` all of the person's.
      type: object
      properties:
        type:
          enum:
          - access.ended
        time:
          type: string
        workspace:
          type: string
        user_id:
          type: string
        device_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - type
      - time
      - workspace
      - user_id
    BadgeUpdated:
      title: BadgeUpdated
      description: Show this badge on every live connection of the person.
      type: object
      properties:
        type:
          enum:
          - badge.updated
        time:
          type: string
        workspace:
          type: string
        user_id:
          type: string
        as_of:
          type: integer
        badge:
          type: integer
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
      required:
      - type
      - time
      - workspace
      - user_id
      - as_of
      - badge
    PreferencesUpdated:
      title: PreferencesUpdated
      description: Tell every live connection of the person that these choices of theirs have changed.
      type: object
      properties:
        type:
          enum:
          - preferences.updated
        time:
          type: string
        workspace:
          type: string
        user_id:
          type: string
        changed:
          enum:
          - preferences
          - quiet-hours
          - settings
      required:
      - type
      - time
      - workspace
      - user_id
      - changed
    FeedChanged:
      title: FeedChanged
      description: Tell every live connection of the person how their feed has changed.
      type: object
      properties:
        type:
          enum:
          - feed.updated
        time:
          type: string
        workspace:
          type: string
        user_id:
          type: string
        as_of:
          type: integer
        unread:
          type: integer
        unseen:
          type: integer
        badge:
          type: integer
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        entries:
          type: array
          items:
            $ref: '#/components/schemas/EntryView'
          default: []
        removed:
          type: array
          items:
            type: string
          default: []
        refresh:
          type: boolean
          default: false
      required:
      - type
      - time
      - workspace
      - user_id
      - as_of
      - unread
      - unseen
      - badge
    EntryView:
      title: EntryView
      description: An entry of the feed. The IDs and the preview are those of its newest notification.
      type: object
      properties:
        key:
          type: string
        time:
          type: string
        order:
          type: string
        kind:
          enum:
          - admin
          - custom
          - dm
          - input_needed
          - mention
          - message
          - run_done
          - run_failed
          - security
          - summary
          - sync
          - todo
        category:
          type: string
        read:
          type: boolean
        in_badge:
          type: boolean
        text:
          type: string
        because:
          $ref: '#/components/schemas/Because'
        archived:
          type: boolean
          default: false
        nid:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        event_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        channel_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        thread_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        message_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        target_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        collapse_key:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        author_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        preview:
          anyOf:
          - $ref: '#/components/schemas/LivePreview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - type: object
            additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
          - type: 'null'
          default: null
        count:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        actor_ids:
          anyOf:
          - type: array
            items:
              type: string
          - type: 'null'
          default: null
        actor_count:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        actions:
          anyOf:
          - type: array
            items:
              $ref: '#/components/schemas/Button'
          - type: 'null'
          default: null
        question_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        answer:
          anyOf:
          - $ref: '#/components/schemas/AnswerView'
          - type: 'null'
          default: null
      required:
      - key
      - time
      - order
      - kind
      - category
      - read
      - in_badge
      - text
      - because
    Because:
      title: Because
      description: 'The preference or default that lets an entry''s notifications through, and who set
        it.


        Muting this `scope` and `scope_id` stops them, unless `source` is `lock`.'
      type: object
      properties:
        scope:
          enum:
          - author
          - category
          - channel
          - space
          - thread
        scope_id:
          type: string
        source:
          enum:
          - channel
          - lock
          - person
          - settings
          - workspace
        level:
          anyOf:
          - enum:
            - all
            - mentions
            - mute
          - type: 'null'
          default: null
      required:
      - scope
      - scope_id
      - source
    AnswerView:
      title: AnswerView
      description: The answer that has won. `user_id` is absent once that person is erased.
      type: object
      properties:
        action_id:
          type: string
        time:
          type: string
        user_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - action_id
      - time
    ThreadCounted:
      title: ThreadCounted
      description: Tell each of these people's live connections the unread count of a thread's entry.
      type: object
      properties:
        type:
          enum:
          - feed.counted
        time:
          type: string
        workspace:
          type: string
        as_of:
          type: integer
        key:
          type: string
        counts:
          type: object
          additionalProperties:
            type: integer
      required:
      - type
      - time
      - workspace
      - as_of
      - key
      - counts
    Authenticate:
      title: Authenticate
      description: The first frame. With `acks`, a notification that is not acknowledged is pushed instead.
      type: object
      properties:
        type:
          enum:
          - authenticate
        token:
          type: string
        platform:
          enum:
          - android
          - ios
          - linux
          - macos
          - web
          - windows
        acks:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
      required:
      - type
      - token
      - platform
    Renew:
      title: Renew
      description: A newer token for the same workspace, person and device.
      type: object
      properties:
        type:
          enum:
          - renew
        token:
          type: string
      required:
      - type
      - token
    Ready:
      title: Ready
      description: The client has caught up. From now on the connection counts for presence.
      type: object
      properties:
        type:
          enum:
          - ready
      required:
      - type
    Focus:
      title: Focus
      description: The threads on screen, at most 100. It replaces the previous list.
      type: object
      properties:
        type:
          enum:
          - focus
        thread_ids:
          type: array
          items:
            anyOf:
            - type: string
            - type: integer
      required:
      - type
      - thread_ids
    Idle:
      title: Idle
      description: Whether the person has left the device.
      type: object
      properties:
        type:
          enum:
          - idle
        idle:
          type: boolean
      required:
      - type
      - idle
    Read:
      title: Read
      description: 'The person read a thread: up to `last_read_seq`, or without it to the end.'
      type: object
      properties:
        type:
          enum:
          - read
        thread_id:
          anyOf:
          - type: string
          - type: integer
        last_read_seq:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        mark_unread:
          anyOf:
          - type: boolean
          - type: 'null'
          default: null
      required:
      - type
      - thread_id
    Ack:
      title: Ack
      description: The client received the notification with this `nid`.
      type: object
      properties:
        type:
          enum:
          - ack
        nid:
          type: string
      required:
      - type
      - nid
    Ping:
      title: Ping
      description: Asks for a `pong`. It is for browsers, whose scripts cannot send a WebSocket ping.
      type: object
      properties:
        type:
          enum:
          - ping
      required:
      - type
    Authenticated:
      title: Authenticated
      description: The token was accepted. Renew it within `expires_in` seconds.
      type: object
      properties:
        type:
          enum:
          - authenticated
        expires_in:
          type: integer
        badge:
          type: integer
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
      required:
      - type
      - expires_in
      - badge
    Renewed:
      title: Renewed
      description: The newer token was accepted. Renew it within `expires_in` seconds.
      type: object
      properties:
        type:
          enum:
          - renewed
        expires_in:
          type: integer
      required:
      - type
      - expires_in
    Notification:
      title: Notification
      description: Show this to the person. With `quiet`, make no sound.
      type: object
      properties:
        type:
          enum:
          - notification.created
        nid:
          type: string
        kind:
          enum:
          - admin
          - custom
          - dm
          - input_needed
          - mention
          - message
          - run_done
          - run_failed
          - security
          - summary
          - sync
          - todo
        quiet:
          type: boolean
        count:
          type: integer
        badge:
          type: integer
        thread_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        message_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        target_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        preview:
          anyOf:
          - $ref: '#/components/schemas/LivePreview'
          - type: 'null'
          default: null
        routing:
          anyOf:
          - type: object
            additionalProperties:
              anyOf:
              - type: string
              - type: integer
              - type: number
              - type: boolean
          - type: 'null'
          default: null
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        as_of:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        category:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        key:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        collapse_key:
          anyOf:
          - type: string
          - type: 'null'
          default: null
        actor_count:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        actions:
          anyOf:
          - type: array
            items:
              $ref: '#/components/schemas/Button'
          - type: 'null'
          default: null
        question_id:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - type
      - nid
      - kind
      - quiet
      - count
      - badge
    Badge:
      title: Badge
      description: The badge has changed. `as_of` can be compared with the `as_of` of pushes.
      type: object
      properties:
        type:
          enum:
          - badge.updated
        badge:
          type: integer
        as_of:
          type: integer
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
      required:
      - type
      - badge
      - as_of
    Feed:
      title: Feed
      description: 'Put `entries` into the list, drop the keys in `removed`, and take the counts.


        Ignore it if the list has a higher `as_of`. With `refresh`, also ask for what has changed since

        the list''s `as_of`.'
      type: object
      properties:
        type:
          enum:
          - feed.updated
        as_of:
          type: integer
        unread:
          type: integer
        unseen:
          type: integer
        badge:
          type: integer
        total_badge:
          anyOf:
          - type: integer
          - type: 'null'
          default: null
        entries:
          type: array
          items:
            $ref: '#/components/schemas/EntryView'
          default: []
        removed:
          type: array
          items:
            type: string
          default: []
        refresh:
          type: boolean
          default: false
      required:
      - type
      - as_of
      - unread
      - unseen
      - badge
    Counted:
      title: Counted
      description: The unread count of a thread in the badge has changed. The rest of its entry has not.
      type: object
      properties:
        type:
          enum:
          - feed.counted
        as_of:
          type: integer
        key:
          type: string
        count:
          type: integer
      required:
      - type
      - as_of
      - key
      - count
    Preferences:
      title: Preferences
      description: The resource under `/v1/me/` that `changed` names has changed.
      type: object
      properties:
        type:
          enum:
          - preferences.updated
        changed:
          enum:
          - preferences
          - quiet-hours
          - settings
      required:
      - type
      - changed
    Pong:
      title: Pong
      description: The answer to a `ping`, once every earlier `read` and `renew` has been handled.
      type: object
      properties:
        type:
          enum:
          - pong
      required:
      - type
    Error:
      title: Error
      description: A frame had no effect, and the connection stays open. After `unavailable`, send it
        again.
      type: object
      properties:
        type:
          enum:
          - error
        code:
          enum:
          - invalid_frame
          - unavailable
        detail:
          type: string
        frame:
          anyOf:
          - type: string
          - type: 'null'
          default: null
      required:
      - type
      - code
      - detail
