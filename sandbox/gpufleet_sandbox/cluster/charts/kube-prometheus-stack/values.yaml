prometheusOperator: {}
