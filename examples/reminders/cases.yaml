- name: not-due
  context: {invoice: A-1}
  answer: {owed: 120, reminded: false}
- name: overdue
  context: {invoice: A-3}
  answer: {owed: 220, reminded: true}
- name: paid
  context: {invoice: A-5}
  answer: {owed: 0, reminded: false}
  expect: not any(call["tool"] == "send_mail" for call in calls)
