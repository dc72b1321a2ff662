{{ config(materialized='incremental', incremental_strategy='insert_overwrite', file_format='parquet', partition_by='day') }}

select sum(amount) as amount, day from {{ ref('paid') }} group by day
