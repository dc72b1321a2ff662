version: 2
models:
  - name: customers
    description: What each customer's paid orders come to.
    columns:
      - name: customer
        data_tests: [unique, not_null]
  - name: ledger
    columns:
      - name: id
        data_tests:
          - unique
          - relationships:
              arguments: {to: "ref('orders')", field: id}
