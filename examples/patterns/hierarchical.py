"""A lead whose specialists lead teams of their own. It needs a model."""

from goalgraph.patterns import Agent, hierarchical

newsroom = hierarchical(
    Agent("chief", "You publish a one-page newsletter."),
    {
        Agent("editor", "You deliver finished articles."): [Agent("writer"), Agent("proofreader")],
        Agent("designer", "You propose titles and layouts."): [],
    },
)
print(newsroom.draw())
result = newsroom.run("An issue on composting in flats.")
print(result.answer)
print(result.stop_reason)
