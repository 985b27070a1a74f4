# As in the real chart, whoever leaves these lists alone subscribes to something they did not want.
subscriptions:
  - {name: grafana-operator, channel: v4, source: community-operators, sourceNamespace: openshift-marketplace}
operatorGroups:
  - {name: grafana}
