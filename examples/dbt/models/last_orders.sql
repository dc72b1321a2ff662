{{ config(materialized='incremental', incremental_strategy='merge', file_format='delta', unique_key='customer') }}

select customer, max(id) as id from {{ ref('paid') }} group by customer
