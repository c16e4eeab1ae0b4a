from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_file=".env")

    database_url: str
    sms_url: str
    sms_key: str = ""
    llm: str = "openai:gpt-4.1"


settings = Settings()
