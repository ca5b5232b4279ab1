databaseChangeLog:
  - changeSet:
      id: pg-idempotency
      author: pg-idempotency
      runOnChange: true
      changes:
        - sqlFile:
            path: pgidempotency/portable.sql
            splitStatements: false
            stripComments: false
