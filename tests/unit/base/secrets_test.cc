#include "collector/base/secrets.h"

#include <absl/strings/str_replace.h>

#include <ctime>
#include <random>
#include <vector>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

using enum TextKind;

// The tokens are made at run time, so that no scanner takes this file for a leak.
std::string RandomText(size_t size, const std::string& letters, uint32_t seed = 1) {
  std::mt19937 generator(seed);
  std::string text;
  while (text.size() < size) text += letters[generator() % letters.size()];
  return text;
}

const std::string kHex = "0123456789abcdef";
const std::string kBase62 = kHex + "ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

// Each text has *** where the secret stands, and must come back just so.
void CheckMasked(TextKind kind, const std::string& secret, const std::vector<std::string>& texts) {
  for (const std::string& masked : texts) {
    CHECK(MaskSecrets(absl::StrReplaceAll(masked, {{"***", secret}}), kind) == masked);
    CHECK(MaskSecrets(masked, kind) == masked);
  }
}

void CheckUnchanged(TextKind kind, const std::vector<std::string>& texts) {
  for (const std::string& text : texts) CHECK(MaskSecrets(text, kind) == text);
}

std::vector<std::string> SecretsIn(std::string_view word, std::string_view previous = {}) {
  std::vector<std::string> secrets;
  const NamedValue setting = SplitSetting(word, previous);
  FindSecretsInSetting(setting.name, setting.value,
                       [&](std::string_view secret) { secrets.emplace_back(secret); });
  return secrets;
}

std::string MaskValue(std::string_view text, std::string_view value, TextKind kind = kMessage) {
  std::vector<std::string_view> parts;
  FindSecretByValue(text, kind, value, [&](std::string_view part) { parts.push_back(part); });
  return MaskParts(text, parts);
}

TEST_CASE("a password in a source line is masked by the name that it is given to") {
  CheckMasked(kSource, "swordfish",
              {R"(password = "***")",
               R"(connect(host="db", passwd='***', port=5432))",
               R"(self.api_key: Optional[str] = b"***"  # mine)",
               R"(config = {"user": "me", "clientSecret": "***", "token": token})",
               R"(os.environ["WANDB_API_KEY"] = "***")",
               R"(os.environ.setdefault("HF_TOKEN", "***"))",
               R"(password = os.getenv("DB") or "***")",
               R"(password = os.getenv("DB", "***"))",
               R"(connect({"password": config.get("db", "***"), "user": "someone"}))",
               R"(user, password = "***", "***")",
               R"(self.password, self.user = "***", "***")",
               R"(get(url, headers={"Authorization": "Bearer " + "***"}))",
               R"(dict(api_key=str("***"), user="someone"))",
               R"(cache.auth("***"))",
               R"(connect("postgres://me:{}@db/runs".format("***"), "other"))",
               R"(connect('postgres://me:%s@db/runs' % '***', 'other'))",
               R"(connect("postgres://%s:%s@db" % (user, "***")))",
               R"(connect("postgres://me:" + "***" + "@db/runs"))",
               R"(url = 'postgres://' + user + ':' + '***' + '@' + host)",
               R"(os.system("redis-cli -h cache -p 6379 -a *** ping"))",
               R"(os.system("mysql -h $(redis-cli get host) -p*** runs"))",
               R"(os.system("mongorestore -p *** dump"))",
               R"(run(["unzip", "-P", "***", "data.zip"]))",
               R"(parser.add_argument("--password", default="***"))",
               R"(get(url, headers={"Authorization": "Bearer ***", "X-Api-Key": "***"}))",
               R"(get(url, auth=(user, "***")))",
               R"(get(url, auth=HTTPBasicAuth(os.environ["USER"], "***")))",
               R"(login("***", add_to_git_credential=True))",
               R"(from_pretrained("gpt2", token="***"))",
               R"(run(["upload", "--token", "***", "--verbose"]))",
               R"(run(["curl", "-u", "me:***", url]))",
               R"(os.system("PGPASSWORD=*** psql --password *** -h db"))",
               R"(os.system('sshpass -p *** scp a b; mysql -p*** runs'))",
               R"(get("https://example.com/v1?key=***&page=2"))",
               R"(post(data="{\"password\": \"***\"}"))",
               R"(if typed_password == """***""":)",
               R"(engine = create_engine("mysql://me:***@db/runs"))",
               R"(upload(x)  # password: ***)"});
  CheckMasked(kSource, R"(a b\"c)", {R"(f(password="***", user="me"))"});
}

TEST_CASE("a password in a message is masked by what stands before it") {
  CheckMasked(
      kMessage, "hunter2",
      {"cannot reach postgres://me:***@db:5432/runs", "cannot reach redis://:***@cache",
       "cannot reach me:***@db", "bad settings: host=db password=*** user=me", "Server=db;Pwd=***;Timeout=3",
       "Config(user=me, password=***)", "{'db': {'password': '***'}}",
       "login failed with password *** for me", "the password is '***'.", "Incorrect API key provided: ***",
       "Authorization: Basic ***", "401 for Bearer ***", "Command '['up', '--api-key=***']' returned 1",
       "L['token'] == '***'", "<password>***</password>"});
  CheckMasked(kMessage, "hunter", {"password: *** at db"});
  CheckMasked(kMessage, "p@ss/w:rd#1", {"cannot reach s3://me:***@bucket/a", "password=*** was refused"});
}

TEST_CASE("a well-known token is masked wherever it stands, but keeps its prefix") {
  for (const TextKind kind : {kSource, kMessage, kName}) {
    CheckMasked(kind, RandomText(34, kBase62),
                {R"(f("hf_***"))", "/tmp/ghp_***/a.py", "'sk-***'", "a%3Dglpat-***", R"("\nxoxb-***")"});
    CheckMasked(kind, RandomText(16, "ABCDEFGH234567"), {"'AKIA***'"});
    CheckMasked(kind, RandomText(12, kBase62) + "." + RandomText(20, kHex) + "." + RandomText(9, kHex),
                {"'eyJ***'"});
    CheckMasked(kind, "T01/B02/abc", {"'https://hooks.slack.com/services/***'"});
  }
}

TEST_CASE("a private key is masked up to its end, or that of the text") {
  const std::string label = std::string("RSA PRIVATE") + " KEY-----";
  CheckMasked(kMessage, "\nabc\ndef\n",
              {"bad: -----BEGIN " + label + "***-----END " + label + " here", "-----BEGIN " + label + "***"});
}

TEST_CASE("nearly every long random string is masked without any context") {
  for (const std::string& letters : {kHex, kBase62, kBase62 + "+/", kBase62 + "-_"}) {
    int masked = 0;
    for (uint32_t seed = 0; seed < 1000; ++seed) {
      if (MaskSecrets("Client('" + RandomText(40, letters, seed) + "')", kSource) == "Client('***')")
        ++masked;
    }
    CHECK(masked >= 990);
  }
  CheckMasked(kMessage, "/" + RandomText(39, kBase62), {"signed with *** at noon"});
  CheckMasked(kMessage, RandomText(32, kHex),
              {"https://***@example.com/a.git", "https://example.com/***/ping"});
}

TEST_CASE("ordinary training code is not masked") {
  const std::string commit = RandomText(40, kHex);
  const std::vector<std::string> lines = {
      R"(batch = tokenizer(text, return_tensors="pt"))",
      R"(Tokenizer(eos_token="</s>", pad_token="[PAD]", unk_token="unknown_word"))",
      R"(if token == "<|endoftext|>" or token == "hello":)",
      R"(token_ids = torch.tensor(ids); token = next_token)",
      R"(best = sorted(rows, key=lambda row: row["loss"]))",
      R"(weight = state["key"]; load(key="layer1.0.conv1.weight", cache_key="resnet50"))",
      R"(x = f(x)  # token = argmax(logits), shape B:T@C)",
      R"(encode(text, token="input_ids", first_pass="encoder_only"))",
      R"(pw = 10.0 * loss)",
      R"(password = getpass("Password: ") if mode == "interactive" else None)",
      R"(model.generate(**inputs, max_new_tokens=20))",
      R"(AutoModelForSeq2SeqLM.from_pretrained("meta-llama/Meta-Llama-3.1-8B-Instruct", token=args.token))",
      R"(load("TheBloke/Mixtral-8x7B-Instruct-v0.1-GPTQ", "Wav2Vec2ForPreTraining", token=True))",
      R"(hf_hub_download(repo, revision=")" + commit + R"("))",
      R"(torch.load("/cache/models--gpt2/snapshots/)" + commit + R"(/model.bin"))",
      R"(connect(password=password, api_key=os.environ["API_KEY"], auth=(user, password)))",
      R"(row = {"password": password, "token": vocabulary_entry})",
      R"(get(f"https://{user}:{password}@db", headers={"Authorization": f"Bearer {token}"}))",
      R"(print("password: " + typed + " is wrong"); fields = ["password", "email"])",
      R"(parser.add_argument("--token", "-t", help="the token of the hub"))",
      R"(scores = map(lambda x:query@key, rows); task = "task-classification-2024")",
      R"(os.system("mkdir -p out; docker run -u 1000:1000 image:v1@sha256:ab"))"};
  CheckUnchanged(kSource, lines);
  for (const std::string& line : lines) CheckUnchanged(kMessage, {"train.py:7 `" + line + "` takes 3 ms"});
}

TEST_CASE("ordinary messages, paths and kernels are not masked") {
  const std::string cached = "/tmp/torchinductor_me/ab/c" + RandomText(51, "abcdefghijklmnop234567") + ".py";
  CheckUnchanged(
      kMessage,
      {"Missing key(s) in state_dict: 'encoder.layer.11.attention.self.key.weight'",
       "the backward pass: SelectBackward0 takes 8,192 nodes", "the password is wrong",
       "token 50257 is unknown", "bad password: try again",
       "cannot reach http://localhost:8080/a@b or git@example.com:me/a.git",
       "Bearer authentication is needed", "--password --verbose", cached + ":12",
       "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1",
       "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_"});
  CheckUnchanged(
      kName, {cached, "/runs/" + RandomText(32, kBase62) + "/train.py", "at::native::sort_key::run<float>"});
}

TEST_CASE("a secret is masked though the text was cut off within it") {
  const std::string padding(100, ' ');
  CheckMasked(kSource, RandomText(9, kBase62),
              {padding + R"(f("hf_***)", padding + R"(f(password="***)", padding + R"(f("https://me:***)"});
  CheckMasked(kMessage, "swo",
              {R"(a.py:1 `f(password="***...` and more)", R"(a.py:1 `f("https://me:***...`)"});
  CHECK(MaskValue("refused open-ses... twice", "open-sesame") == "refused ***... twice");
  CHECK(MaskValue("refused open-ses twice", "open-sesame") == "refused open-ses twice");
}

TEST_CASE("the secrets of an environment and a command line are found, also as parts of a value") {
  using Secrets = std::vector<std::string>;
  CHECK(SecretsIn("AWS_SECRET_ACCESS_KEY=/open/sesame") == Secrets{"/open/sesame"});
  CHECK(SecretsIn("MAPS_KEY=open-sesame") == Secrets{"open-sesame"});
  CHECK(SecretsIn("DB_URL=postgres://me:open%40sesame@db/runs") == Secrets{"open%40sesame", "open@sesame"});
  CHECK(SecretsIn(R"(CONFIG={"user": "me", "password": "sesame"})") == Secrets{"sesame"});
  CHECK(SecretsIn("CREDENTIALS=someone:sesame") == Secrets{"someone:sesame", "sesame"});
  CHECK(SecretsIn("open=sesame", "--password") == Secrets{"open=sesame"});
  CHECK(SecretsIn("db.password=sesame", "--verbose") == Secrets{"sesame"});
  for (const char* setting :
       {"PWD=/home/me/project", "APPTAINER_PWD=/home/me/project", "TOKENIZERS_PARALLELISM=false",
        "HF_TOKEN_PATH=/home/me/token", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1", "--key=input_ids",
        "--eos_token=endoftext"}) {
    CHECK(SecretsIn(setting).empty());
  }
}

// Sixteen times the text costs sixteen times as much, or 256 times if a search is quadratic. The test
// measures processor time, which other programs do not add to.
TEST_CASE("masking takes linear time on text that begins a secret over and over") {
  const std::string piece =
      GENERATE("a", "aB3", "@a", "a:b@", "://a:", "hf_", "hf_a.", "eyJ.", "password=", "password='",
               "token: ", "pw=&", "pw=1234&a=", "auth=(", "login('", "\\\"", "-u ", "mysql -p", "Basic ", "`",
               "key=...", "-----BEGIN ", "-----BEGIN PRIVATE KEY", "hooks.slack.com/services/.");
  const auto cost = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += piece;
    const std::clock_t start = std::clock();
    for (const TextKind kind : {kSource, kMessage}) MaskSecrets(text, kind);
    MaskValue(text, text.substr(0, size / 4) + "!");
    return std::clock() - start;
  };
  INFO(piece);
  CHECK(cost(128 << 10) < 80 * cost(8 << 10) + CLOCKS_PER_SEC / 10);
}

TEST_CASE("a password that is a common word spares longer words and paths") {
  CHECK(MaskValue("test failed in test_loader", "test") == "*** failed in test_loader");
  CHECK(MaskValue("/site-packages/torch/a.py", "torch", kName) == "/site-packages/torch/a.py");
  CHECK(MaskValue("/mnt/xopen-sesamex/a.py", "open-sesame", kName) == "/mnt/x***x/a.py");
}

}  // namespace
}  // namespace stallwatch
