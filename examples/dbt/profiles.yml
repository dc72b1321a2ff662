shop:
  target: firesteel
  outputs:
    firesteel:
      type: spark
      method: session
      schema: shop
      host: unused
      threads: 2
