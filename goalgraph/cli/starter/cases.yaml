# Cases for `goalgraph eval goal.json cases.yaml`. Each is one run, with these fields in its context.
- name: tokyo-paris
  context: {larger: Tokyo, smaller: Paris}
  expect: '"11900000" in output.replace(",", "")'
- name: looks-both-up
  context: {larger: London, smaller: Berlin}
  expect: '{c["args"]["city"] for c in calls if c["tool"] == "population"} == {"London", "Berlin"}'
- name: unknown-city
  context: {larger: Atlantis, smaller: Paris}
  status: partial
