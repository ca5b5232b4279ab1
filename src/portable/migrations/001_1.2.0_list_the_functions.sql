-- An update drops the helpers that the last version listed and the new one lacks.  1.1.0 had no list.
CREATE OR REPLACE FUNCTION idem_store.portable_names() RETURNS name[]
    LANGUAGE sql STABLE RETURN
    '{abandoned, apply_grants, arg_body_binary, arg_body_text, arg_duration, arg_etag, arg_fingerprint,
      arg_jsonb, arg_lifetime, arg_method, arg_name, arg_payload, arg_provider, arg_raw_body, arg_required,
      arg_secrets, arg_status, arg_target, arg_text_array, arg_vary, blanks, cache_control,
      canonical_exponent, canonical_json, canonical_number, canonical_start, canonical_string, cgi_name,
      check_age, check_call, check_reservation_closed, check_row, check_snapshot, checkpoint, claim,
      close_leases, close_reservation, close_tables, complete, current_key, decode_secret, delivered_lines,
      delivered_value, delta_seconds, documentation_url, downstream_key, drain, etag_pattern, event_id,
      event_response, event_ttl, executors, explain, find_in_body, find_key, find_reservation,
      fingerprint_of, forget, forget_all, forget_lost_grants, form_decode, frame, grant_lease, grantee_name,
      header_line, header_lines, header_members, header_value, hmac, hold_lease, http_response, id_in_query,
      ids_of, import, in_progress, insert_key, inspect, invalid, is_alive, is_granted, is_http_token,
      is_signed, jsonb_size, jsonb_text, keeps_snapshot, key_row, kinds, lock_for, lock_is_free, locks_kept,
      long_sum, look_up, matches_etag, max_duration, max_open_reservations, max_payload_size, may_keep_lock,
      may_write, microseconds, normalized_header, open_reservation, others_locks, owners_defaults,
      parse_count, parse_headers, parse_key_header, parse_lifetime, parse_quantity, parse_request_headers,
      parse_signatures, parse_size, parse_switch, parse_url, payload_type, portable_version, provider_names,
      providers, purge, purge_batch_size, read_delivery, redact, refusal, refuse_commit, refuse_headers,
      refuse_name, refuse_setting, refuse_size, refuse_status, refuse_unverified, reject, release,
      require_grant, require_owner, reservation_list, reserve, result, schedule_purge, set_default,
      set_grant, set_reservation_list, setting_text, settle, standby_must_have, status, storable_headers,
      stored_answer, synchronous_replay, token_as_string, try_lock_row, try_reserve, ttl, verify,
      without_byte_order_mark}'::name[];

-- CREATE OR REPLACE cannot change a function's result, or rename its arguments.
