from openai import OpenAI

messages = [{"role": "user", "content": "Hi"}]
print(OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content)
