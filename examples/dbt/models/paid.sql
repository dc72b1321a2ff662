{{ config(materialized='view') }}

select id, customer, day, amount from {{ ref('orders') }} where is_paid
