from travel.graph import answer


def turn(conversation):
    return answer(conversation.context["traveller"], conversation.messages)
