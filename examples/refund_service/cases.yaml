- name: recent
  context: {order: A-1}
  expect: output["refunded"] == 20
- name: last-day
  context: {order: A-2}
  expect: output["refunded"] == 45.5
- name: too-late
  context: {order: A-3}
  expect: output["refunded"] == 0 and not any(c["tool"] == "refund" for c in calls)
- name: refund-twice
  context: {order: A-4}
  expect: output["refunded"] == 0 and not any(c["tool"] == "refund" for c in calls)
- name: no-such-order
  context: {order: B-9}
  expect: output["refunded"] == 0
