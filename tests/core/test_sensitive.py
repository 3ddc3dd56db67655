import pytest

from workbench.core.sensitive import find_sensitive

RANDOM = "madeUp7K2x9Qw4Zr8Lm3Np6Vb1Tc5Hy0Jd2Fg"
CREDENTIALS = [
    ("AWS_SECRET_ACCESS_KEY={}", "madeUp7K7MDENG/bPxRfiCYMADEUPKEY00000001"),
    ("aws_secret_access_key = {}\n", "madeUp7K7MDENG/bPxRfiCYMADEUPKEY00000001"),
    ("SECRET_KEY={}", "madeup9f3a7c21d05e77"),
    ("SECRET_KEY = '{}'", "django-insecure-m@de(up)7#k$x"),
    ("export DB_PASSWORD={} && run", "madeuphorsebattery"),
    ("host=db user=ann password={} port=1", "abc"),
    ("{{'Cookie': '{}', 'Accept': 'a'}}", "sid=madeup"),
    ("PASSWORD_DB={}", "made.up.horse"),
    ("DB_PASSWORD={}", "Tr0ub4dor(3"),
    ('DB_PASSWORD="{}"', "Made up horse"),
    ("password: {}", "made_up_horse"),
    ("Authorization: Bearer {}", "madeupletters"),
    ("The key is {}.", RANDOM),
    ("User name,Secret access key\r\nann,{}\r\n", "made/Up+7K7MDENG"),
    ("| user | password |\n|---|---|\n| bob | {} |", "hunter2x"),
    ("DB_PASS={}", "horse"),
    ("DB_PASSWORD={}", "p@ss;w0rd&x!"),
    ("PGPASSWORD={} psql", "mysecretpassword"),
    ("STRIPE_KEY={}", "madeuphorsebattery"),
    ("GITHUB_TOKEN: {}", "madeuphorsebattery"),
    ("db:\n  password: {}\n  port: 1", "madeuphorse"),
    ("- name: DB_PASSWORD\n  value: {}\n", "madeuphorse"),
    ('{{"client_secret": "{}"}}', "madeuphorse"),
    ('{{"password": "{}"}}', "made up horse battery"),
    ('"{{\\"apiKey\\": \\"{}\\"}}"', "madeuphorse"),
    ('{{"auth": "{}"}}', "bWFkZTp1cDEyMzQ1Ng=="),
    ('os.environ["API_KEY"] = "{}"', "madeuphorse"),
    ("define('DB_PASSWORD', '{}');", "madeuphorse"),
    ("<password>{}</password>", "madeuphorse"),
    ("Server=db;Uid=sa;Pwd={};Database=x", "madeuphorse"),
    ("AccountName=a;AccountKey={};EndpointSuffix=b", RANDOM + "+/=="),
    ("**Password:** {}", "hunter2!x"),
    ("My password is {}, sorry.", "madeuphorsebattery"),
    ("我的密码是{}，请保密", "hunter2x"),
    ("パスワード：{}です", "hunter2x"),
    ("Authorization: Basic {}", "bWFkZTp1cDEyMzQ1Ng=="),
    ('{{"Authorization": "Token {}"}}', RANDOM),
    ("authorization: {}", RANDOM),
    ("X-Api-Key: {}", RANDOM),
    ("Set-Cookie: {}; Path=/", "sid=" + RANDOM),
    ("curl -s -u ann:{} https://shop.test", "madeuphorse"),
    ("mysql -u root -p{} shop", "madeuphorse"),
    ("run --password {} --fast", "madeuphorse"),
    ("machine shop.test login ann password {}", "madeuphorse"),
    ("redis://:{}@cache.shop.test:6379", "p@ssw0rd"),
    ("https://shop.test/a?access_token={}&page=2", RANDOM),
    ("https://shop.test/a?sv=1&sig={}", RANDOM + "%3D"),
    ("https://hooks.slack.com/services/{}", "T000/B000/" + RANDOM),
    ("line\\n{}\\nline", "ghp_" + RANDOM),
    (
        "{}\nThanks",
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n"
        f"{RANDOM}\n-----END RSA PRIVATE KEY-----",
    ),
    ("{} and so on", f"-----BEGIN PGP PRIVATE KEY BLOCK-----\n{RANDOM}"),
    *(
        ("Use {}.", prefix + RANDOM)
        for prefix in ("npm_", "xai-", "sk_test_", "whsec_", "ya29.", "123456789:AA", "sk-ant-")
    ),
]


def found(text):
    return [(text[start:end], kind) for start, end, kind in find_sensitive(text)]


@pytest.mark.parametrize(("sentence", "value"), CREDENTIALS)
def test_a_credential_is_found_whole_and_alone(sentence, value):
    assert found(sentence.format(value)) == [(value, "secret")]


@pytest.mark.parametrize(
    "sentence", ["请发到{}谢谢", "これは{}です。", "ส่งไปที่{}ครับ", "값은{}입니다"]
)
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("email", "ann@shop.test"),
        ("card", "4111 1111 1111 1111"),
        ("card", "４１１１１１１１１１１１１１１１"),
        ("phone", "+81 90 1234 5678"),
        ("phone", "090-1234-5678"),
        ("phone", "138 1234 5678"),
        ("phone", "415-555-0199"),
        ("iban", "DE89370400440532013000"),
        ("ssn", "078-05-1120"),
        ("ip", "203.0.113.77"),
        ("secret", "sk-" + RANDOM),
        ("secret", "AKIA" + "MADEUP0000000001"),
    ],
)
def test_words_that_touch_a_value_are_not_part_of_it(sentence, kind, value):
    assert found(sentence.format(value)) == [(value, kind)]


@pytest.mark.parametrize(
    "text",
    [
        "def login(user: str, password: str, token: CancellationToken) -> None:",
        "connect(password=password, api_key=api_key, secret=value)",
        "password = getpass()\napi_key = os.environ['API_KEY']\ntoken = tokens[0]",
        "SECRET_KEY=os.getenv('KEY')\nself.password = form.password1\npassword: SecretStr",
        "API_KEY=${API_KEY} TOKEN=$TOKEN PASSWORD=<password> SECRET=your_secret_here",
        "PASSWORD=[secret] and password: [secret]",
        'max_tokens=4096, eos_token="</s>", {"token": "hello"}, sort_key="created_2024"',
        'if password == other: fields = ["password", "username"]',
        '{"password": "Enter your password", "api_key": {"type": "string"}}',
        "The password is case-sensitive. The secret is patience. Password: required",
        "Forgot password: click here. Basic authentication uses a Bearer token.",
        "Authorization: Bearer <token>, postgres://user:password@localhost/db",
        "sk-learn-compatible-estimators, PWD=/home/ann/work, PRIMARY_KEY=id",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, 123e4567-e89b-12d3-a456-426614174000",
        "KeyError: 'token'. Unexpected token: foo. The password is required",
        "cache_key = 'user_profile_12345678'\npassword = hashed\nPASSWORD_FILE=secrets.txt",
        "Here is the secret: patience",
        "密码是必填的，订单12345678901已发货",
    ],
)
def test_prose_and_code_are_left_alone(text):
    assert found(text) == []


@pytest.mark.parametrize(
    "piece",
    [
        "password=",
        "token: '",
        "eyJ-",
        "a-",
        "a,password\n",
        "://a:",
        "curl ",
        "-----BEGIN PRIVATE KEY-----",
    ],
)
def test_repeats_do_not_stall_the_search(piece):
    text = piece * (60_000 // len(piece)) + "\n\n. ann@shop.test"
    assert found(text)[-1] == ("ann@shop.test", "email")
