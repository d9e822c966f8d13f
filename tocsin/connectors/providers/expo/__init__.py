"""Expo's push service, for React Native apps."""
