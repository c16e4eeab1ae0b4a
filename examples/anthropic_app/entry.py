from stockroom import chat


async def turn(conversation):
    return "".join([piece async for piece in chat(conversation.attempt, conversation.messages[-1]["content"])])
