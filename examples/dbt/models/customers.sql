{{ config(materialized='table', file_format='parquet') }}

select customer, count(*) as orders, sum(amount) as spent from {{ ref('paid') }} group by customer
